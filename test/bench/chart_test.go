package bench_test

import (
	"fmt"
	"html"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// bar is one row of the chart, with samples in milliseconds.
type bar struct {
	label    string
	samples  []float64
	baseline bool
}

// drawChart writes docs/reference/activation.svg: a bar to each median, and a line on to each 95th percentile.
func drawChart(b *testing.B, bars []bar) {
	const left, span, top, row = 230, 400, 44, 28
	longest := 0.0
	for _, each := range bars {
		longest = max(longest, percentile(each.samples, 95))
	}
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="780" height="%d" font-family="sans-serif" font-size="13" fill="#222">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="24" font-weight="bold">Time to the first HTTP 200: median, and 95th percentile</text>
`, top+row*len(bars)+8)
	for i, each := range bars {
		median, tail, y, colour := percentile(each.samples, 50), percentile(each.samples, 95), top+row*i, "#1f6feb"
		if each.baseline {
			colour = "#999"
		}
		end := left + span*tail/longest
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>
<rect x="%d" y="%d" width="%.1f" height="18" fill="%s"/><path d="M%d %dH%.1fv-5v10" stroke="%s"/>
<text x="%.1f" y="%d">%.0f ms, %.0f ms</text>
`, left-8, y+14, html.EscapeString(each.label), left, y, span*median/longest, colour, left, y+9, end, colour, end+8, y+14, median, tail)
	}
	svg.WriteString("</svg>\n")
	require.NoError(b, os.WriteFile(filepath.Join(rig.Repository(), "docs", "reference", "activation.svg"), []byte(svg.String()), 0o644))
}
