package node

import (
	"context"
	"io"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// Of the lines that share a message, logBurst are written in each logWindow.
	logBurst  = 20
	logWindow = 10 * time.Second
	// maxMessages bounds the tallies. Further messages share one.
	maxMessages   = 1024
	otherMessages = "(others)"
)

// NewLog returns a log that a flood of connections cannot flood: it limits the rate of each message,
// and says how many lines it left out. Call flush at the end, for the last of those counts.
func NewLog(w io.Writer, level slog.Level) (log *slog.Logger, flush func()) {
	out := slog.NewTextHandler(w, &slog.HandlerOptions{Level: level})
	limiter := &logLimiter{summaries: slog.New(out), tallies: map[string]tally{}}
	return slog.New(limitedHandler{out, limiter}), limiter.endWindow
}

type limitedHandler struct {
	slog.Handler
	limiter *logLimiter
}

func (h limitedHandler) Handle(ctx context.Context, r slog.Record) error {
	if !h.limiter.allow(r.Message, r.Level) {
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

// logLimiter counts lines by message. A window opens with its first line, so an idle log has no timer.
type logLimiter struct {
	summaries *slog.Logger

	mu      sync.Mutex
	window  *time.Timer
	tallies map[string]tally
}

func (l *logLimiter) allow(message string, level slog.Level) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.window == nil {
		l.window = time.AfterFunc(logWindow, l.endWindow)
	}
	if _, known := l.tallies[message]; !known && len(l.tallies) >= maxMessages {
		message = otherMessages
	}
	lines := l.tallies[message].lines + 1
	l.tallies[message] = tally{lines, level}
	return lines <= logBurst
}

func (l *logLimiter) endWindow() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.window != nil {
		l.window.Stop()
		l.window = nil
	}
	for _, message := range slices.Sorted(maps.Keys(l.tallies)) {
		if t := l.tallies[message]; t.lines > logBurst {
			l.summaries.Log(context.Background(), t.level, "left out repeated lines", "message", message, "count", t.lines-logBurst)
		}
	}
	clear(l.tallies)
}
