package notation

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/units"
)

// Last is the text of [client.FromLast]. That is no place in a queue, so [ParseStart] refuses it.
const Last = "last"

// ParseStart reads a place in a queue. The start is nil for "now". The instant is set if the text names a
// time, which is in the zone of now unless it gives its own. An error begins with the quoted text.
func ParseStart(text string, now time.Time) (_ client.Start, instant time.Time, _ error) {
	switch text {
	case "now":
		return nil, instant, nil
	case "start":
		return client.FromStart, instant, nil
	case Last:
		return nil, instant, fmt.Errorf("%q: only a new subscriber can begin with the last values: give start, now or a time", text)
	}
	if t, err := ParseTime(text, now.Location()); err == nil {
		return client.FromTime(t), t, nil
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

// ParseStartOrPosition is like [ParseStart], but also takes a subscriber's position, or [Last].
func ParseStartOrPosition(text string, now time.Time) (client.Start, error) {
	switch {
	case text == Last:
		return client.FromLast, nil
	case strings.Contains(text, "/"):
		bookmark, err := client.ParseBookmark(text)
		return bookmark.Position(), err
	}
	start, _, err := ParseStart(text, now)
	return start, err
}

var timeLayouts = []string{
	time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly,
}

// ParseTime reads a date, or a date and a time with a T or a space between them. It is in zone unless it
// gives its own.
func ParseTime(text string, zone *time.Location) (time.Time, error) {
	text = strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1)
	for _, layout := range timeLayouts {
		if t, err := time.ParseInLocation(layout, text, zone); err == nil {
			return t, nil
		}
	}
	return time.Time{}, errors.New("want a time such as 2026-03-01T12:00:00Z, 2026-03-01 12:00 or 2026-03-01")
}

// ParseTTL reads a duration, and refuses 0, which could mean "at once" as well as "never".
func ParseTTL(text string) (time.Duration, error) {
	ttl, err := units.ParseDuration(text)
	if err == nil && ttl == 0 {
		return 0, errors.New("want a duration above 0: for a message that does not expire, give no TTL")
	}
	return ttl, err
}
