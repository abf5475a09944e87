// Package terminal writes for a person to read: a peer's text made harmless, and progress bars.
package terminal

import (
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// Is reports whether w is a terminal.
func Is(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// Printable escapes all that a terminal would obey rather than show, but for
// line ends and tabs. Pass a peer's text through it before printing.
func Printable(text string) string {
	var b strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == utf8.RuneError && size == 1, unicode.Is(unicode.Bidi_Control, r),
			unicode.IsControl(r) && r != '\n' && r != '\t' && !strings.HasPrefix(text, "\r\n"):
			quoted := strconv.Quote(text[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		default:
			b.WriteString(text[:size])
		}
		text = text[size:]
	}
	return b.String()
}

// PayloadWriter returns where a peer's payloads go: to a terminal as printable
// text, and anywhere else as they are.
func PayloadWriter(w io.Writer) io.Writer {
	if Is(w) {
		return printableWriter{w}
	}
	return w
}

type printableWriter struct{ w io.Writer }

func (p printableWriter) Write(b []byte) (int, error) {
	if _, err := io.WriteString(p.w, Printable(string(b))); err != nil {
		return 0, err
	}
	return len(b), nil
}
