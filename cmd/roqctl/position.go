package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/units"
)

// parseStart reads the value of --from. The start is nil for "now". The instant is set if the text names a time.
func parseStart(text string, now time.Time) (_ client.Start, instant time.Time, _ error) {
	switch text {
	case "now":
		return nil, instant, nil
	case "start":
		return client.FromStart, instant, nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateTime, "2006-01-02 15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
			return client.FromTime(t), t, nil
		}
	}
	ago, err := units.ParseDuration(strings.TrimSuffix(text, " ago"))
	if errors.Is(err, units.ErrMonths) {
		return nil, instant, fmt.Errorf("--from %q: %w", text, err)
	}
	if err != nil {
		return nil, instant, fmt.Errorf("--from %q: give start, now, a time such as 2026-03-01T12:00:00Z, a date, or how long ago, such as 90m", text)
	}
	return client.FromTime(now.Add(-ago)), now.Add(-ago), nil
}

// noteInstant says how --from was understood, and warns if the subscriber could not begin there.
func (a *app) noteInstant(s *client.Subscriber, instant time.Time) {
	text := instant.Local().Format(time.RFC3339)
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
