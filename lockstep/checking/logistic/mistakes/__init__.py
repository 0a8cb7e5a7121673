"""The known porting mistakes, and the search that confirms them by replay."""
