// Package pasted cleans up text that a person has pasted, or saved from an editor.
package pasted

import (
	"io"
	"strings"
	"time"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Trim strips the space, quotes and invisible marks that come along when text is pasted.
func Trim(text string) string { return strings.TrimFunc(text, IsPadding) }

// IsPadding reports whether r is one of those.
func IsPadding(r rune) bool {
	return r == '`' || unicode.In(r, unicode.White_Space, unicode.Quotation_Mark, unicode.Cf)
}

// List returns the items of values, each of which may list several,
// separated by commas or white space.
func List(values ...string) []string {
	var items []string
	for _, value := range values {
		for item := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
			item = Trim(item)
			if item != "" {
				items = append(items, item)
			}
		}
	}
	return items
}

// Time reads a time with its zone, as RFC 3339 has it, or with a space for the T or no
// colon in the offset, as databases and strftime print it.
func Time(text string) (time.Time, error) {
	text = strings.Replace(strings.ToUpper(Trim(text)), " ", "T", 1)
	if t, err := time.Parse("2006-01-02T15:04:05Z0700", text); err == nil {
		return t, nil
	}
	return time.Parse(time.RFC3339, text)
}

// NewReader drops the byte order mark that r may begin with, and turns UTF-16 that has one into UTF-8.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, textunicode.BOMOverride(transform.Nop))
}
