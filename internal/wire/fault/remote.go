package fault

// How a request fails at the peer: by its handler's error, or before a handler has run.

import (
	"errors"
	"fmt"
	"strings"

	"github.com/missive/missive/route"
)

// A Code is a number that a handler's error carries to the caller. Zero is none.
type Code uint32 //nolint:errname // it is a number, as syscall.Errno is

func (c Code) Error() string { return fmt.Sprintf("code %d", uint32(c)) }

// CodeOf returns the first code that err wraps, or zero.
func CodeOf(err error) Code {
	code, _ := errors.AsType[Code](err)
	return code
}

// A RemoteError is the error that the peer's handler returned.
type RemoteError struct {
	// Message is the error's text, as the peer sent it.
	Message string
}

func (e *RemoteError) Error() string { return "the peer's handler failed: " + Printable(e.Message) }

// Is matches ErrPanicked, if that is what the peer reported, and route.ErrLimit if its
// handler passed on a refusal of its own call.
func (e *RemoteError) Is(target error) bool {
	return target == ErrPanicked && e.Message == ErrPanicked.Error() ||
		target == route.ErrLimit && strings.Contains(e.Message, peersLimit)
}

// Remote returns the error of the peer's handler. It wraps a *RemoteError, and any code.
func Remote(text string, code Code) error {
	if code == 0 {
		return &RemoteError{Message: text}
	}
	return coded{&RemoteError{Message: text}, code}
}

type coded struct {
	error
	code Code
}

func (e coded) Unwrap() []error { return []error{e.error, e.code} }

// The failure texts of requests that no handler ran.
const (
	// RefusalPrefix is followed by the limit that kept the request from its handler.
	RefusalPrefix = "refused for a limit: "
	// ExpiredText says that its lifetime or its caller's timeout ran out while it waited.
	ExpiredText = "refused, for it has expired"
)

// HandlerText returns the failure text for a handler's error, which cannot pass for one of those.
func HandlerText(err error) string {
	text := Clip(err, MaxText)
	if strings.HasPrefix(text, RefusalPrefix) || text == ExpiredText {
		return ClipText(" "+text, MaxText)
	}
	return text
}

// Failure returns the error for a request that the peer answered with text.
func Failure(text string, code Code) error {
	if detail, refused := strings.CutPrefix(text, RefusalPrefix); refused {
		return NotRun(PeersLimit(detail))
	}
	if text == ExpiredText {
		return NotRun(fmt.Errorf("the request %w", ErrExpired))
	}
	return Remote(text, code)
}
