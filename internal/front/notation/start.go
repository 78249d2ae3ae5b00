package notation

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/units"
)

// ParseStart reads a place in a queue. The start is nil for "now". The instant is set if the text names a
// time, which is in the zone of now unless it gives its own. An error begins with the quoted text.
func ParseStart(text string, now time.Time) (_ client.Start, instant time.Time, _ error) {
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
		return nil, instant, fmt.Errorf("%.100q: %w", text, err)
	}
	if err != nil {
		return nil, instant, fmt.Errorf("%.100q: give start, now, a time such as 2026-03-01T12:00:00Z, a date, or how long ago, such as 90m", text)
	}
	return client.FromTime(now.Add(-ago)), now.Add(-ago), nil
}
