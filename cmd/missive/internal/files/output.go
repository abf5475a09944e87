package files

import (
	"fmt"
	"io"
	"sync"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/missive/missive/cmd/missive/internal/terminal"
)

// An output tells a person what happens, on standard error, or with --json a program, on
// standard output. It is safe for concurrent use.
type output struct {
	json   bool
	stdout io.Writer

	mu     sync.Mutex
	stderr *terminal.StatusLine
}

func (o *output) addFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&o.json, "json", false, "print a JSON object for each event, one a line, in place of text")
}

func (o *output) begin(cmd *cobra.Command) {
	o.stdout, o.stderr = cmd.OutOrStdout(), terminal.NewStatusLine(cmd.ErrOrStderr())
}

type messageEvent struct {
	Event   string `json:"event"`
	Message string `json:"message"`
}

// end returns the command's error, which is also its last event.
func (o *output) end(err error) error {
	if err != nil {
		_ = emit(o, messageEvent{"error", err.Error()}) // standard error has it too
	}
	return err
}

func (o *output) warn(err error) {
	o.say("Warning: %v", err)
	_ = emit(o, messageEvent{"warning", err.Error()}) // a broken output fails a later event
}

// say prints a line for a person, unless JSON was asked for.
func (o *output) say(format string, args ...any) {
	if !o.json {
		o.stderr.Println(fmt.Sprintf(format, args...))
	}
}

// emit prints an event, if JSON was asked for.
func emit[E any](o *output, event E) error {
	if !o.json {
		return nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return terminal.WriteJSON(o.stdout, event)
}

func formatBytes(n int64) string { return humanize.IBytes(uint64(n)) }

func describeSize(files, bytes int64) string {
	return fmt.Sprintf("%s %s (%s)", humanize.Comma(files), english.PluralWord(int(files), "file", ""), formatBytes(bytes))
}
