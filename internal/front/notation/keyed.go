package notation

import (
	"fmt"
	"strconv"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/units"
)

// ParseKeyParts reads how many parts of a key a keyed queue orders by.
func ParseKeyParts(text string) (int, error) {
	parts, err := strconv.Atoi(text)
	if err != nil || parts < 0 || parts > bsonproto.MaxKeyParts {
		return 0, fmt.Errorf("give a number from 1 to %d, or 0 for the whole key", bsonproto.MaxKeyParts)
	}
	return parts, nil
}

// ParseDedupeWindow reads how long a keyed queue remembers an ID. It refuses 0, which would pass for the default.
func ParseDedupeWindow(text string) (millis int64, _ error) {
	window, err := units.ParseDuration(text)
	if err == nil && (window < bsonproto.MinDedupeWindow || window > bsonproto.MaxDedupeWindow) {
		err = fmt.Errorf("give a time from %s to %s", units.FormatDuration(bsonproto.MinDedupeWindow), units.FormatDuration(bsonproto.MaxDedupeWindow))
	}
	return window.Milliseconds(), err
}
