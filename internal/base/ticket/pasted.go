package ticket

// Tickets among other text.

import (
	"regexp"
	"strings"
	"sync"
	"unicode"

	"github.com/missive/missive/internal/base/pasted"
)

// clean removes what a terminal, a mail program or a chat puts in and around a long word.
func clean(text string) string {
	return strings.Map(func(r rune) rune {
		if pasted.IsPadding(r) || strings.ContainsRune(`<>()*.,;\`, r) {
			return -1
		}
		return r
	}, text)
}

// Is reports whether text is meant as a ticket, sound or not. No peer id or multiaddr is.
func Is(text string) bool {
	text = clean(text)
	return len(text) > len(family) && strings.EqualFold(text[:len(family)], family) && unicode.IsDigit(rune(text[len(family)]))
}

// Join mends each ticket that a shell or a list has cut into several words. It may follow "--flag=".
func Join(words []string) []string {
	var joined []string
	for len(words) > 0 {
		n := countWords(words)
		joined = append(joined, strings.Join(words[:n], ""))
		words = words[n:]
	}
	return joined
}

// countWords returns how many words make up the length of the ticket that they begin with, or 1.
func countWords(words []string) int {
	text := words[0][strings.IndexByte(words[0], '=')+1:]
	if !Is(text) {
		return 1
	}
	text = clean(text)
	for n := 1; len(text) <= MaxLength; n++ {
		if len(text) >= headLength && len(text) == statedLength(text) && isMeant(words[:n], text) {
			return n
		}
		if n == len(words) {
			break
		}
		text += clean(words[n])
	}
	return 1
}

// isMeant tells a ticket, even a mistyped one, from names such as mv12.mp4 that happen to add up to one's length.
func isMeant(words []string, text string) bool {
	const shortestLine = 24
	_, err := fromText(text)
	return err == nil || len(words[0]) >= shortestLine && !strings.ContainsAny(strings.Join(words, ""), "./")
}

// mayHoldSecret matches a ticket as far as its secret, which is longer than any peer id.
var mayHoldSecret = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)(` + family + version + `\w{5})\w{50,}`)
})

// Redact shortens the tickets in a message, which may be logged where a share's secret must not be.
func Redact(text string) string { return mayHoldSecret().ReplaceAllString(text, "$1...") }
