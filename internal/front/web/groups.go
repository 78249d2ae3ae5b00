package web

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/notation"
)

// This file has the routes that show, create and steer a queue's groups.

// group returns the name of the group in the request's path.
func (c apiRequest) group() string { return c.request.PathValue("group") }

// byGroup makes a handler of a client method that needs only the queue and the group in the path.
func byGroup(do func(*client.Client, context.Context, string, string) error) handler {
	return func(c apiRequest) (any, error) { return nil, do(c.Client, c.ctx, c.name, c.group()) }
}

// groupReply is the JSON of a group. It has no figures unless every Exchange reports, and the caller may observe.
type groupReply struct {
	client.Group
	Stats *client.GroupStats `json:"stats,omitempty"`
}

func listGroups(c apiRequest) ([]groupReply, error) {
	queue, err := c.Queue(c.ctx, c.name)
	if err != nil {
		return nil, err
	}
	stats, err := c.Stats(c.ctx, c.name)
	if err != nil || stats.Unknown { // The settings are of use without the figures.
		stats.Groups = nil
	}
	groups := []groupReply{}
	for _, g := range queue.Groups {
		groups = append(groups, groupReply{Group: g})
	}
	for _, figures := range stats.Groups {
		if i := indexOfGroup(groups, figures.Name); i >= 0 {
			groups[i].Stats = &figures
		} else if queue.Storage == nil { // A transient queue's groups exist only while they have workers.
			groups = append(groups, groupReply{client.Group{Name: figures.Name}, &figures})
		}
	}
	return groups, nil
}

func indexOfGroup(groups []groupReply, name string) int {
	return slices.IndexFunc(groups, func(g groupReply) bool { return g.Name == name })
}

func showGroup(c apiRequest) (any, error) {
	groups, err := listGroups(c)
	if err != nil {
		return nil, err
	}
	i := indexOfGroup(groups, c.group())
	if i < 0 {
		return nil, fmt.Errorf("queue %q: group %.140q: %w", c.name, c.group(), client.ErrNoGroup)
	}
	return groups[i], nil
}

// groupBody has the settings of a group. One that is left out gets its default in a new group, and
// otherwise stays as it is.
type groupBody struct {
	Prefixes         []string `json:"prefixes"`
	Patterns         []string `json:"patterns"`
	From             *string  `json:"from"`
	MaxAttempts      *int     `json:"max_attempts"`
	AckTimeoutMillis *int64   `json:"ack_timeout_ms"`
	MinBackoffMillis *int64   `json:"min_backoff_ms"`
	MaxBackoffMillis *int64   `json:"max_backoff_ms"`
	Results          *string  `json:"results"`
	AllResults       *bool    `json:"all_results"`
	DeadTo           *string  `json:"dead_to"`
	Ordered          *bool    `json:"ordered"`
	HoldOnDead       *bool    `json:"hold_on_dead"`
}

// change returns the settings that can be changed later. It refuses a zero, which would mean the default.
func (b groupBody) change() (_ client.GroupChange, err error) {
	duration := func(name string, millis *int64) *time.Duration {
		if millis == nil {
			return nil
		}
		d := time.Duration(*millis) * time.Millisecond
		if d <= 0 || d.Milliseconds() != *millis {
			err = fmt.Errorf("%s cannot be %d", name, *millis)
		}
		return &d
	}
	if b.MaxAttempts != nil && *b.MaxAttempts < 1 {
		err = errors.New("max_attempts is 1 or more")
	}
	change := client.GroupChange{
		MaxAttempts: b.MaxAttempts, AckTimeout: duration("ack_timeout_ms", b.AckTimeoutMillis),
		MinBackoff: duration("min_backoff_ms", b.MinBackoffMillis), MaxBackoff: duration("max_backoff_ms", b.MaxBackoffMillis),
		Results: b.Results, AllResults: b.AllResults, DeadTo: b.DeadTo, HoldOnDead: b.HoldOnDead,
	}
	return change, err
}

func orZero[T any](p *T) T { return *cmp.Or(p, new(T)) }

// parseStart reads a field that names a place in a queue. A time without a zone is UTC, whichever host is asked.
func parseStart(field, text string) (_ client.Start, instant time.Time, _ error) {
	start, instant, err := notation.ParseStart(text, time.Now().UTC())
	if err != nil {
		return nil, instant, fmt.Errorf("%s %w", field, err)
	}
	return start, instant, nil
}

func createGroup(c apiRequest, body groupBody) (any, error) {
	settings, err := body.change()
	if err != nil {
		return nil, err
	}
	start, instant, err := parseStart("from", *cmp.Or(body.From, new("start")))
	if err != nil {
		return nil, err
	}
	err = c.CreateGroup(c.ctx, client.GroupConfig{
		Queue: c.name, Name: c.group(), Prefixes: body.Prefixes, Patterns: body.Patterns, FromNow: start == nil, From: instant,
		MaxAttempts: orZero(settings.MaxAttempts), AckTimeout: orZero(settings.AckTimeout),
		MinBackoff: orZero(settings.MinBackoff), MaxBackoff: orZero(settings.MaxBackoff),
		Results: orZero(settings.Results), AllResults: orZero(settings.AllResults), DeadTo: orZero(settings.DeadTo),
		Ordered: orZero(body.Ordered), HoldOnDead: orZero(settings.HoldOnDead),
	})
	return nil, reword(err, "'roqctl group set'", "PATCH", "'roqctl group rewind'", "the group's POST /rewind")
}

func setGroup(c apiRequest, body groupBody) (any, error) {
	change, err := body.change()
	switch {
	case err != nil:
		return nil, err
	case body.Prefixes != nil:
		return nil, errors.New("a group's prefixes cannot be changed: create another group")
	case body.Patterns != nil:
		return nil, errors.New("a group's patterns cannot be changed: create another group")
	case body.Ordered != nil:
		return nil, errors.New("whether a group is ordered cannot be changed: create another group")
	case body.From != nil:
		return nil, errors.New("from is only for a new group: rewind this one")
	}
	return nil, c.SetGroup(c.ctx, c.name, c.group(), change)
}

// countReply says how many jobs an action has covered.
type countReply struct {
	Jobs int `json:"jobs"`
}

// counted returns the reply to an action, which may have covered some jobs before it failed.
func counted(jobs int, err error) (any, error) {
	if err != nil && jobs > 0 {
		err = fmt.Errorf("after %d jobs: %w", jobs, err)
	}
	return countReply{jobs}, err
}

// purgeGroup takes an empty body, so that a list of IDs which was meant for the dead jobs purges nothing.
func purgeGroup(c apiRequest, _ struct{}) (any, error) {
	return counted(c.PurgeGroup(c.ctx, c.name, c.group()))
}

type rewindBody struct {
	To string `json:"to"`
}

type rewindReply struct {
	// Trimmed says that retention had deleted some of the messages that were asked for.
	Trimmed bool `json:"trimmed"`
}

func rewindGroup(c apiRequest, body rewindBody) (any, error) {
	to, err := parseStartOrPosition("to", body.To)
	if err != nil {
		return nil, err
	}
	return rewound(c.RewindGroup(c.ctx, c.name, c.group(), to))
}

// rewound returns the reply to a rewind, which is carried out even if it cannot reach as far back as was asked.
func rewound(err error) (any, error) {
	if errors.Is(err, client.ErrTrimmed) {
		return rewindReply{Trimmed: true}, nil
	}
	return rewindReply{}, err
}
