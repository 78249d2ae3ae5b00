package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/notation"
	"github.com/roq-go/roq/internal/storage/vfs"
)

// parsePlace reads the value of a flag that names a place in a queue, as [notation.ParseStart] does.
func parsePlace(flag, text string) (client.Start, time.Time, error) {
	start, instant, err := notation.ParseStart(text, time.Now())
	if err != nil {
		return nil, instant, fmt.Errorf("--%s %w", flag, err)
	}
	return start, instant, nil
}

// parsePastPlace is [parsePlace] for a command that cannot wait for a time to come.
func parsePastPlace(flag, text string) (client.Start, time.Time, error) {
	start, instant, err := parsePlace(flag, text)
	if instant.After(time.Now()) {
		err = fmt.Errorf("--%s %q: %s is in the future", flag, text, localTime(instant))
	}
	return start, instant, err
}

// rewindFlag is the --to of a rewind.
type rewindFlag struct {
	// text is what was given, until check makes it the time that this stands for.
	text  string
	start client.Start
}

func (f *rewindFlag) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.text, "to", "", "`where` to go on: "+places)
	completePlace(cmd, "to")
}

func (f *rewindFlag) check() error {
	if f.text == "" {
		return errors.New("say where with --to: " + places)
	}
	start, instant, err := parsePastPlace("to", f.text)
	f.start = start
	if !instant.IsZero() {
		f.text = localTime(instant)
	}
	return err
}

func localTime(t time.Time) string { return t.Local().Format(time.RFC3339) }

// noteInstant says how --from was understood, and warns if the subscriber could not begin there.
func (a *app) noteInstant(s *client.Subscriber, instant time.Time) {
	text := localTime(instant)
	a.notef("starting from %s", text)
	switch {
	case s.Trimmed():
		a.notef("warning: retention has passed %s, so this begins with the oldest message that is left", text)
	case instant.After(time.Now()):
		a.notef("warning: %s is in the future, so this begins now", text)
	}
}

// positionFile is the file of sub --position. If path is empty, nothing is loaded or saved.
type positionFile struct {
	path  string
	saved string
}

// load returns the saved position, or fallback if the file is missing or empty.
func (f *positionFile) load(fallback client.Start) (_ client.Start, empty bool, _ error) {
	if f.path == "" {
		return fallback, false, nil
	}
	text, err := os.ReadFile(f.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, false, fmt.Errorf("cannot read the position: %w", err)
	}
	text = bytes.TrimSpace(text)
	if len(text) == 0 {
		return fallback, err == nil, nil
	}
	var position client.Position
	if err := position.UnmarshalText(text); err != nil {
		return nil, false, fmt.Errorf("%s: %w\nName another file with --position, or delete this one to begin at --from", f.path, err)
	}
	return position, false, nil
}

// save replaces the file in one step, so that a crash leaves the old position or the new.
func (f *positionFile) save(position client.Position) error {
	text := position.String()
	if f.path == "" || text == f.saved {
		return nil
	}
	if err := vfs.ReplaceUserFile(f.path, []byte(text+"\n")); err != nil {
		return fmt.Errorf("cannot save the position in %s: %w", f.path, err)
	}
	f.saved = text
	return nil
}
