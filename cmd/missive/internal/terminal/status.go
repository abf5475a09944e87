package terminal

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/rivo/uniseg"
	"golang.org/x/term"
)

// A Bar is one state of some work with many files.
type Bar struct {
	Fraction float64 // from 0 to 1
	Facts    string  // in ASCII, such as the rate
	Name     string  // any text; its beginning is cut to fit
}

// render returns at most width columns.
func (b Bar) render(width int) string {
	cells := min(width/8, 30)
	filled := int(b.Fraction * float64(cells))
	line := fmt.Sprintf("%3d%% [%-*s] %s ", int(b.Fraction*100), cells, strings.Repeat("=", filled), b.Facts)
	if len(line)+len("...") >= width {
		return line[:min(len(line), width)]
	}
	name := strconv.QuoteToGraphic(b.Name)
	name = name[1 : len(name)-1]
	if excess := uniseg.StringWidth(name) - (width - len(line)); excess > 0 {
		for excess += len("..."); excess > 0 && name != ""; {
			var columns int
			_, name, columns, _ = uniseg.FirstGraphemeClusterInString(name, -1)
			excess -= columns
		}
		name = "..." + name
	}
	return line + name
}

// A StatusLine keeps a bar below the lines that it prints, if it writes to a terminal. It is safe for concurrent use.
type StatusLine struct {
	w io.Writer

	mu      sync.Mutex
	columns int // that the bar takes now
}

// NewStatusLine returns a status line that shows nothing yet.
func NewStatusLine(w io.Writer) *StatusLine { return &StatusLine{w: w} }

// Show draws the bar over the last one.
func (s *StatusLine) Show(b Bar) {
	f, ok := s.w.(*os.File)
	if !ok || !Is(f) {
		return
	}
	width, _, _ := term.GetSize(int(f.Fd()))
	if width <= 0 {
		width = 80
	}
	width = max(0, width-3) // so that an echoed ^C does not wrap the line
	line := b.render(width)
	s.mu.Lock()
	defer s.mu.Unlock()
	columns := uniseg.StringWidth(line)
	fmt.Fprint(s.w, "\r", line, strings.Repeat(" ", max(0, min(s.columns, width)-columns)))
	s.columns = columns
}

// Println prints text, made [Printable], in the bar's place.
func (s *StatusLine) Println(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clear()
	fmt.Fprintln(s.w, Printable(text))
}

// Clear removes the bar.
func (s *StatusLine) Clear() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clear()
}

func (s *StatusLine) clear() {
	if s.columns > 0 {
		fmt.Fprint(s.w, "\r", strings.Repeat(" ", s.columns), "\r")
	}
	s.columns = 0
}

// Keep leaves the bar where it is, and moves below it.
func (s *StatusLine) Keep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.columns > 0 {
		fmt.Fprintln(s.w)
	}
	s.columns = 0
}
