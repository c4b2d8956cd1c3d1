package image

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/sluice-dev/sluice/internal/printable"
)

const redrawInterval = 100 * time.Millisecond

// Progress is the state of one pull.
type Progress struct {
	// Image is the reference as it was given.
	Image string
	// Bytes of TotalBytes have been read from the source. TotalBytes is 0 if it is not known.
	Bytes, TotalBytes int64
	// Layers of TotalLayers have been unpacked.
	Layers, TotalLayers int
}

// meter adds up the progress of a pull's goroutines.
type meter struct {
	mu     sync.Mutex
	state  Progress
	report func(Progress)
}

func newMeter(image string, report func(Progress)) *meter {
	return &meter{state: Progress{Image: image}, report: report}
}

func (m *meter) start(layers []layer) {
	m.state.TotalLayers = len(layers)
	for _, l := range layers {
		m.state.TotalBytes += l.size
	}
	m.add(0, 0)
}

func (m *meter) add(bytes int64, layers int) {
	if m.report == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state.Bytes += bytes
	m.state.Layers += layers
	m.report(m.state)
}

// TerminalProgress returns a PullOptions.Progress that keeps one line on a terminal up to date, and a function to call
// after the last pull. Nothing is written unless something is pulled.
func TerminalProgress(w io.Writer) (report func(Progress), done func()) {
	d := &display{w: w}
	return d.report, d.done
}

type display struct {
	mu    sync.Mutex
	w     io.Writer
	drawn time.Time // When the unfinished line was drawn; zero if there is none.
}

func (d *display) report(p Progress) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case p.Layers == p.TotalLayers:
		d.draw("Pulled", p.Image, megabytes(p.Bytes)+" MB")
		d.endLine()
	case time.Since(d.drawn) >= redrawInterval:
		size := megabytes(p.Bytes)
		if p.TotalBytes > 0 {
			size += "/" + megabytes(p.TotalBytes)
		}
		d.draw("Pulling", p.Image, fmt.Sprintf("%s MB, %d/%d layers", size, p.Layers, p.TotalLayers))
	}
}

func (d *display) done() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.endLine()
}

// draw shortens the image's name to fit, since a line that wraps cannot be drawn over.
func (d *display) draw(verb, image, detail string) {
	name := []rune(printable.Line(image))
	if room := max(d.columns()-len(verb)-len(detail)-len(" : ")-1, 1); len(name) > room {
		name = append(name[:room-1], '…')
	}
	fmt.Fprintf(d.w, "\r%s %s: %s\x1b[K", verb, string(name), detail)
	d.drawn = time.Now()
}

func (d *display) endLine() {
	if !d.drawn.IsZero() {
		fmt.Fprint(d.w, "\r\n")
		d.drawn = time.Time{}
	}
}

func (d *display) columns() int {
	if file, ok := d.w.(*os.File); ok {
		if width, _, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
			return width
		}
	}
	return 80
}

func megabytes(bytes int64) string {
	return fmt.Sprintf("%.1f", float64(bytes)/1e6)
}
