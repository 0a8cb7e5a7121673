/* The 17-point example in C. Any language can be checked through a trace file:
 *
 *     cc examples/trace.c -lm -o trace && ./trace > trace.csv && lockstep check trace.csv
 */
#include <math.h>
#include <stdio.h>

enum { ROWS = 17, EPOCHS = 20 };

static const double POINTS[ROWS][3] = {
    {-0.1, 1.4, 0},  {-0.5, -0.1, 0}, {1.3, 0.9, 1},   {-0.6, 0.4, 0},  {-1.5, 0.4, 0},
    {0.2, 0.2, 1},   {-0.3, -0.4, 1}, {0.7, -0.8, 1},  {1.1, -1.5, 1},  {-1.0, 0.9, 0},
    {-0.5, -1.5, 1}, {-1.3, -0.4, 0}, {-1.4, -1.2, 0}, {-0.9, -1.1, 1}, {0.4, -1.3, 1},
    {-0.4, 0.6, 0},  {0.3, -0.5, 1},
};

int main(void) {
    const double rate = 8.0;
    double w1 = -4, w2 = 29, b = 0;
    puts("step,loss,w1,w2,b");
    for (int step = 1; step <= EPOCHS; step++) {
        double loss = 0, g1 = 0, g2 = 0, gb = 0;
        for (int i = 0; i < ROWS; i++) {
            double x1 = POINTS[i][0], x2 = POINTS[i][1], y = POINTS[i][2];
            double z = w1 * x1 + w2 * x2 + b;
            double residual = 1 / (1 + exp(-z)) - y;
            loss += fmax(z, 0) - z * y + log1p(exp(-fabs(z)));
            g1 += residual * x1;
            g2 += residual * x2;
            gb += residual;
        }
        w1 -= rate * g1 / ROWS;
        w2 -= rate * g2 / ROWS;
        b -= rate * gb / ROWS;
        printf("%d,%.17g,%.17g,%.17g,%.17g\n", step, loss / ROWS, w1, w2, b);
    }
    return 0;
}
