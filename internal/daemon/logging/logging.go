// Package logging makes roqd's logger, which limits the rate of repeated lines.
package logging

import (
	"context"
	"io"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/internal/security/auth"
)

const (
	// Of the lines that share a message and a cause, logBurst are written in each logWindow.
	logBurst  = 20
	logWindow = 10 * time.Second
	// These bound the tallies, and so the output. Further messages share one tally, as do a message's further causes.
	maxMessages = 256
	maxCauses   = 16
	others      = "(others)"
	// maxCauseBytes is how much of a cause is compared.
	maxCauseBytes = 512
)

// New returns a logger that a flood of connections cannot flood: it limits the rate of each message for each value
// of the attribute "cause", and says how many lines it left out. Call flush at the end, for the last of those
// counts. Admin changes are never left out.
func New(w io.Writer, level slog.Level, asJSON bool) (logger *slog.Logger, flush func()) {
	options := &slog.HandlerOptions{Level: level}
	var out slog.Handler = slog.NewTextHandler(w, options)
	if asJSON {
		out = slog.NewJSONHandler(w, options)
	}
	l := &limiter{summaries: slog.New(out), tallies: map[string]map[string]tally{}}
	return slog.New(limitedHandler{out, l}), l.endWindow
}

// variableParts matches what differs between two errors of one cause: quoted input, and words with a digit, such
// as addresses, sizes and IDs.
var variableParts = regexp.MustCompile(`"(?:[^"\\]|\\.)*"?|\S*\d\S*`)

func causeOf(r slog.Record) string {
	for attr := range r.Attrs {
		if attr.Key == "cause" {
			cause := attr.Value.String()
			return variableParts.ReplaceAllString(cause[:min(len(cause), maxCauseBytes)], "*")
		}
	}
	return ""
}

type limitedHandler struct {
	slog.Handler
	limiter *limiter
}

func (h limitedHandler) Handle(ctx context.Context, r slog.Record) error {
	if r.Message != auth.ChangeLogged && !h.limiter.allow(r.Message, causeOf(r), r.Level) {
		return nil
	}
	return h.Handler.Handle(ctx, r)
}

func (h limitedHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return limitedHandler{h.Handler.WithAttrs(attrs), h.limiter}
}

func (h limitedHandler) WithGroup(name string) slog.Handler {
	return limitedHandler{h.Handler.WithGroup(name), h.limiter}
}

type tally struct {
	lines int
	level slog.Level
}

// limiter counts lines by message and cause. A window opens with its first line, so an idle logger has no timer.
type limiter struct {
	summaries *slog.Logger

	mu      sync.Mutex
	window  *time.Timer
	tallies map[string]map[string]tally
}

func (l *limiter) allow(message, cause string, level slog.Level) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.window == nil {
		l.window = time.AfterFunc(logWindow, l.endWindow)
	}
	message = keyWithin(l.tallies, message, maxMessages)
	causes := l.tallies[message]
	if causes == nil {
		causes = map[string]tally{}
		l.tallies[message] = causes
	}
	cause = keyWithin(causes, cause, maxCauses)
	lines := causes[cause].lines + 1
	causes[cause] = tally{lines, level}
	return lines <= logBurst
}

// keyWithin returns key, unless that would grow m past limit.
func keyWithin[V any](m map[string]V, key string, limit int) string {
	if _, known := m[key]; !known && len(m) >= limit {
		return others
	}
	return key
}

func (l *limiter) endWindow() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.window != nil {
		l.window.Stop()
		l.window = nil
	}
	for _, message := range slices.Sorted(maps.Keys(l.tallies)) {
		for _, cause := range slices.Sorted(maps.Keys(l.tallies[message])) {
			if t := l.tallies[message][cause]; t.lines > logBurst {
				l.summaries.Log(context.Background(), t.level, "left out repeated lines",
					"cause", cause, "message", message, "count", t.lines-logBurst)
			}
		}
	}
	clear(l.tallies)
}
