//go:build !crashpoints

package crash

// At marks a point.
func At(Point) {}
