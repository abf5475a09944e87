package main

import (
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// printable escapes all that a terminal would obey rather than show, but for
// line ends and tabs. Pass a peer's text through it before printing.
func printable(text string) string {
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

// payloadWriter returns where a peer's payloads go: to a terminal as printable
// text, and anywhere else as they are.
func payloadWriter(w io.Writer) io.Writer {
	if isTerminal(w) {
		return printableWriter{w}
	}
	return w
}

type printableWriter struct{ w io.Writer }

func (p printableWriter) Write(b []byte) (int, error) {
	if _, err := io.WriteString(p.w, printable(string(b))); err != nil {
		return 0, err
	}
	return len(b), nil
}
