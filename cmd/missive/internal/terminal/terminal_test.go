package terminal

import "testing"

func TestPrintable(t *testing.T) {
	for text, want := range map[string]string{
		"plain\ttext é 日本 \ufffd\r\n": "plain\ttext é 日本 \ufffd\r\n",
		"\x1b]0;title\a":              `\x1b]0;title\a`,
		"over\rwrite\b":               `over\rwrite\b`,
		"\x9b\u009b\u202e":            `\x9b\u009b\u202e`,
	} {
		if got := Printable(text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
