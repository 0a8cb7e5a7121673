const FRAME_MILLISECONDS = 250;
const TURN = Math.PI / 8;

// The slider and its button are the browser's own, so that a keyboard can work them.
function animate(plot, frames, controls) {
  const [button, slider, shown] = controls.querySelectorAll("button, input, output");
  const at_once = { mode: "immediate", frame: { duration: 0, redraw: true }, transition: { duration: 0 } };
  let timer = null;
  function show() {
    shown.value = frames[slider.value].name;
    slider.setAttribute("aria-valuetext", `step ${shown.value}`);
    Plotly.animate(plot, [shown.value], at_once).catch(() => {});  // rejected when overtaken
  }
  function pause() {
    clearInterval(timer);
    [timer, button.textContent] = [null, "play"];
  }
  function advance() {
    slider.value = (Number(slider.value) + 1) % frames.length;
    show();
    if (slider.value === slider.max) pause();
  }
  slider.addEventListener("input", () => { pause(); show(); });
  button.addEventListener("click", () => {
    if (timer) return pause();
    [timer, button.textContent] = [setInterval(advance, FRAME_MILLISECONDS), "pause"];
  });
}

// A surface would take the wheel and the swipe from the page. Buttons turn it instead.
function turnable(plot, first, controls) {
  for (const gesture of ["wheel", "touchstart", "touchmove", "touchend"]) {
    plot.addEventListener(gesture, (event) => event.stopPropagation(), { capture: true, passive: true });
  }
  for (const button of controls.querySelectorAll("button")) {
    button.addEventListener("click", () => {
      const { x, y, z } = plot.layout.scene.camera.eye;
      const [cos, sin] = [Math.cos(button.value * TURN), Math.sin(button.value * TURN)];
      const turned = { ...first, eye: { x: x * cos - y * sin, y: x * sin + y * cos, z } };
      Plotly.relayout(plot, { "scene.camera": structuredClone(Number(button.value) ? turned : first) });
    });
  }
}

for (const plot of document.querySelectorAll(".plot")) {
  const { data, layout, frames } = JSON.parse(plot.nextElementSibling.textContent);
  const controls = plot.parentElement.querySelector(".controls");
  if (frames.length) animate(plot, frames, controls);
  if (layout.scene) turnable(plot, structuredClone(layout.scene.camera), controls);
  const config = { responsive: true, displayModeBar: false, scrollZoom: false };
  Plotly.newPlot(plot, { data, layout, frames, config });
}

// A table that is wider than the screen says so, since a cut number looks like another number.
for (const box of document.querySelectorAll(".scrolls")) {
  const mark = () => box.parentElement.classList.toggle("cut", box.scrollWidth > box.clientWidth + 1);
  new ResizeObserver(mark).observe(box);
}
