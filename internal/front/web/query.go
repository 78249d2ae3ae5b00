package web

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/notation"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/units"
)

// query returns the request's parameters. It refuses any but the route's, since a misspelt filter or
// condition would otherwise select everything.
func (c apiRequest) query() (url.Values, error) {
	query, err := url.ParseQuery(c.request.URL.RawQuery)
	if err != nil {
		return nil, fmt.Errorf("cannot read the query: %w", err)
	}
	for name, values := range query {
		if !slices.Contains(c.parameters, name) {
			return nil, fmt.Errorf("%.100q is no parameter of this request, which takes %s", name, cmp.Or(strings.Join(c.parameters, ", "), "none"))
		}
		if len(values) > 1 && name != "prefix" && name != "match" {
			return nil, fmt.Errorf("%s is given %d times", name, len(values))
		}
	}
	return query, nil
}

// flag reads a query parameter that is true or false, and false if it is missing.
func (c apiRequest) flag(name string) (bool, error) {
	value, err := strconv.ParseBool(cmp.Or(c.request.URL.Query().Get(name), "false"))
	if err != nil {
		return false, fmt.Errorf("%s is true or false", name)
	}
	return value, nil
}

// parseCount reads a parameter that says how many items a reply may have.
func parseCount(query url.Values, name string, usual, most int) (int, error) {
	count, err := strconv.Atoi(cmp.Or(query.Get(name), strconv.Itoa(usual)))
	if err != nil || count < 1 || count > most {
		return 0, fmt.Errorf("%s is a whole number from 1 to %d", name, most)
	}
	return count, nil
}

// parseDuration reads a parameter that says how long to wait.
func parseDuration(query url.Values, name string, usual, least, most time.Duration) (time.Duration, error) {
	if !query.Has(name) {
		return usual, nil
	}
	d, err := units.ParseDuration(query.Get(name))
	if err != nil || d < least || d > most {
		return 0, fmt.Errorf("%s is a duration with a unit, from %v to %s", name, least, units.FormatDuration(most))
	}
	return d, nil
}

// parseKeys reads the prefixes and patterns that select messages. An empty one counts as left out.
func parseKeys(query url.Values) (prefixes, patterns []string, err error) {
	isEmpty := func(text string) bool { return text == "" }
	prefixes = slices.DeleteFunc(slices.Clone(query["prefix"]), isEmpty)
	patterns = slices.DeleteFunc(slices.Clone(query["match"]), isEmpty)
	return prefixes, patterns, message.CheckPatterns(patterns)
}

// parseStartOrPosition is like [parseStart], but also takes a subscriber's position, or "last".
func parseStartOrPosition(field, text string) (client.Start, error) {
	start, err := notation.ParseStartOrPosition(text, time.Now().UTC())
	if err != nil {
		return nil, fmt.Errorf("%s %w", field, err)
	}
	return start, nil
}

// parsePlace reads EXCHANGE:OFFSET.
func parsePlace(text string) (exchange int, offset int64, err error) {
	id, err := client.ParseJobID(text)
	if err != nil {
		return 0, 0, fmt.Errorf("%.100q is not a message's place: give EXCHANGE:OFFSET, such as 1:42", text)
	}
	return id.Exchange, id.Offset, nil
}
