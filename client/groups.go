package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/message"
)

// GroupConfig describes a group, whose workers share a durable queue's messages as jobs. Only Queue
// and Name are needed.
type GroupConfig struct {
	Queue, Name string
	// A message is a job if its key starts with one of the Prefixes, or matches one of the Patterns: see
	// [CheckPattern]. With neither, all are.
	Prefixes, Patterns []string
	// MaxAttempts is how often a job is tried before it is dead. The default is 20, or 5 for a job whose
	// caller is waiting.
	MaxAttempts int
	// MinBackoff is the delay before a job's first retry, which doubles up to MaxBackoff. The defaults
	// are 250 ms and 10 min.
	MinBackoff, MaxBackoff time.Duration
	// AckTimeout is how long a job may be with a worker that does not extend it. The default is 30 s.
	AckTimeout time.Duration
	// FromNow skips the messages that the queue already has, and From those that it stored before that time.
	FromNow bool
	From    time.Time
	// Results names a durable queue that the workers store their results in. With AllResults, they store
	// empty results and dead jobs there too.
	Results    string
	AllResults bool
	// DeadTo names a durable queue that the workers move dead jobs to.
	DeadTo string
	// Ordered runs the jobs of each ordering key one at a time, in order. It needs a keyed queue, and cannot be
	// changed later. Without it they run side by side, on a keyed queue too. With HoldOnDead, which excludes DeadTo, a
	// dead job holds up its key until an operator retries or purges it.
	Ordered, HoldOnDead bool
}

// GroupChange has the settings of a [GroupConfig] that [Client.SetGroup] is to change. Those that are nil
// stay as they are, and an empty Results or DeadTo means no queue.
type GroupChange struct {
	MaxAttempts                        *int
	AckTimeout, MinBackoff, MaxBackoff *time.Duration
	Results, DeadTo                    *string
	AllResults, HoldOnDead             *bool
	// DefaultAttempts takes the place of MaxAttempts: jobs and calls get the attempts of a new group.
	DefaultAttempts bool
}

// millisOf rounds up, so that a short duration does not become 0, which means the default.
func millisOf(d time.Duration) int64 {
	if d%time.Millisecond > 0 {
		return d.Milliseconds() + 1
	}
	return d.Milliseconds()
}

// group returns the settings that g gives.
func (g GroupConfig) group() Group {
	group := Group{
		Name: g.Name, Prefixes: g.Prefixes, Patterns: g.Patterns, MaxAttempts: g.MaxAttempts, AckTimeoutMillis: millisOf(g.AckTimeout),
		MinBackoffMillis: millisOf(g.MinBackoff), MaxBackoffMillis: millisOf(g.MaxBackoff),
		Results: g.Results, AllResults: g.AllResults, DeadTo: g.DeadTo, Ordered: g.Ordered, HoldOnDead: g.HoldOnDead,
	}
	if !g.From.IsZero() {
		group.FromMicros = max(g.From.UnixMicro(), 1)
	}
	return group
}

// checkMatches fails if a setting that g gives differs from that of the existing group. It does not compare
// times to start from, since a worker may compute its own anew at each start. Prefixes and patterns are
// one setting, since a worker that gave only one of them would get jobs that it does not expect.
func (g GroupConfig) checkMatches(has Group) error {
	const set, rewind, remove = "change it with 'roqctl group set'", "use 'roqctl group rewind'", "remove the group first"
	want := g.group()
	first, longest := has.Backoff()
	switch {
	case len(g.Prefixes)+len(g.Patterns) > 0 && !keysOf(want).Equal(keysOf(has)):
		return g.differs("jobs for", keysOf(has), keysOf(want), remove)
	case g.Ordered && !has.Ordered:
		return g.differs("its jobs", "unordered", "ordered", remove)
	case g.MaxAttempts != 0 && g.MaxAttempts != has.MaxAttempts:
		return g.differs("max attempts", has.MaxAttempts, g.MaxAttempts, set)
	case g.MinBackoff != 0 && want.MinBackoffMillis != first.Milliseconds():
		return g.differs("a back-off from", first, g.MinBackoff, set)
	case g.MaxBackoff != 0 && want.MaxBackoffMillis != longest.Milliseconds():
		return g.differs("a back-off up to", longest, g.MaxBackoff, set)
	case g.AckTimeout != 0 && want.AckTimeoutMillis != has.AckTimeoutMillis:
		return g.differs("the ack timeout", ackTimeoutOf(has), g.AckTimeout, set)
	case g.FromNow && has.FromMicros == 0:
		return g.differs("its start at", describeStart(has), "now", rewind)
	case want.FromMicros != 0 && has.FromMicros == 0:
		return g.differs("its start at", describeStart(has), describeStart(want), rewind)
	case g.Results != "" && g.Results != has.Results:
		return g.differs("the results queue", strconv.Quote(has.Results), strconv.Quote(g.Results), set)
	case g.AllResults && !has.AllResults:
		return g.differs("all results", "off", "on", set)
	case g.DeadTo != "" && g.DeadTo != has.DeadTo:
		return g.differs("the queue for dead jobs", strconv.Quote(has.DeadTo), strconv.Quote(g.DeadTo), set)
	case g.HoldOnDead && !has.HoldOnDead:
		return g.differs("hold on dead", "off", "on", set)
	}
	return nil
}

func (g GroupConfig) differs(setting string, has, want any, remedy string) error {
	return queueError(g.Queue, bsonproto.Failf(ReasonConflict,
		"group %q exists with %s %v, not %v: leave that setting out, or %s", g.Name, setting, has, want, remedy))
}

func describeStart(group Group) string {
	if group.FromMicros == 0 {
		return "the oldest message"
	}
	return time.UnixMicro(group.FromMicros).UTC().Format(time.RFC3339Nano)
}

func ackTimeoutOf(group Group) time.Duration {
	return time.Duration(group.AckTimeoutMillis) * time.Millisecond
}

func findGroup(queue Queue, name string) (Group, error) {
	if queue.Storage == nil {
		return Group{}, queueError(queue.Name, errTransient)
	}
	i := slices.IndexFunc(queue.Groups, func(g Group) bool { return g.Name == name })
	if i < 0 {
		return Group{}, groupError(queue.Name, name, ErrNoGroup)
	}
	return queue.Groups[i], nil
}

func groupError(queue, group string, err error) error {
	return queueError(queue, fmt.Errorf("group %q: %w", group, err))
}

// CreateGroup creates a group, whose jobs then wait for its workers. If the group exists, it only
// checks that the settings which are not zero are the group's. Unlike [Client.Work], it also creates a
// group whose name was removed.
func (c *Client) CreateGroup(ctx context.Context, config GroupConfig) error {
	queue, err := c.requestGroup(ctx, config, true)
	if err != nil {
		return err
	}
	has, err := findGroup(queue, config.Name)
	if want := config.group(); err == nil && want.FromMicros != 0 && want.FromMicros != has.FromMicros {
		return config.differs("its start at", describeStart(has), describeStart(want), "use 'roqctl group rewind'")
	}
	return err
}

// createGroup creates a worker's group, and returns a description of the queue that has it. It fails
// with [ErrNoGroup] if a group of that name was removed.
func (c *Client) createGroup(ctx context.Context, config GroupConfig) (Queue, error) {
	queue, err := c.requestGroup(ctx, config, false)
	if bsonproto.CodeOf(err) == bsonproto.CodeNoGroup {
		err = groupError(config.Queue, config.Name, fmt.Errorf("%w: it was removed, and a new one would repeat its jobs: to have it again, run 'roqctl group create %s %s'",
			ErrNoGroup, config.Queue, config.Name))
	}
	return queue, err
}

// requestGroup asks for a group to be created, and returns a description of the queue that has it.
func (c *Client) requestGroup(ctx context.Context, config GroupConfig, explicit bool) (queue Queue, err error) {
	switch {
	case config.MaxAttempts < 0 || min(config.AckTimeout, config.MinBackoff, config.MaxBackoff) < 0:
		return queue, errors.New("a group's attempts, back-off and ack timeout cannot be negative")
	case config.FromNow && !config.From.IsZero():
		return queue, errors.New("a group starts either from now or from a time, not both")
	}
	if err := message.CheckPatterns(config.Patterns); err != nil {
		return queue, groupError(config.Queue, config.Name, err)
	}
	err = c.changeQueue(ctx, config.Queue, bsonproto.GroupRequest{
		Cmd: bsonproto.CmdCreateGroup, Queue: config.Queue, Group: config.group(), FromNow: config.FromNow, Explicit: explicit,
	})
	if err != nil {
		return queue, err
	}
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	// The GCM that answers a lookup may not have applied the change yet.
	for retry := (backoff.Backoff{Min: 10 * time.Millisecond, Max: time.Second}); ; {
		queue, err = c.lookup(ctx, c.gcms.Lookup, config.Queue, 0)
		if err != nil {
			return queue, err
		}
		group, err := findGroup(queue, config.Name)
		if err == nil {
			return queue, config.checkMatches(group)
		}
		if !retry.Wait(ctx) {
			return queue, err
		}
	}
}

// RemoveGroup removes a group with its waiting and dead jobs, and ends its workers. Only
// [Client.CreateGroup] creates a group of that name again. It fails with [ErrNoGroup] if there is none.
func (c *Client) RemoveGroup(ctx context.Context, queue, group string) error {
	return c.commandGroup(ctx, bsonproto.CmdRemoveGroup, queue, group)
}

// SetGroup changes a group's settings. Its running workers follow the change.
func (c *Client) SetGroup(ctx context.Context, queue, group string, change GroupChange) error {
	millis := func(d *time.Duration) *int64 {
		if d == nil {
			return nil
		}
		return new(millisOf(*d))
	}
	return c.changeGroup(ctx, queue, group, bsonproto.SetGroupRequest{Cmd: bsonproto.CmdSetGroup, Queue: queue, Group: bsonproto.GroupChange{
		Name: group, MaxAttempts: change.MaxAttempts, AckTimeoutMillis: millis(change.AckTimeout),
		MinBackoffMillis: millis(change.MinBackoff), MaxBackoffMillis: millis(change.MaxBackoff),
		Results: change.Results, AllResults: change.AllResults, DeadTo: change.DeadTo, HoldOnDead: change.HoldOnDead,
	}, DefaultAttempts: change.DefaultAttempts})
}

// PauseGroup keeps a group's workers from getting further jobs. They finish those that they have.
func (c *Client) PauseGroup(ctx context.Context, queue, group string) error {
	return c.commandGroup(ctx, bsonproto.CmdPauseGroup, queue, group)
}

// ResumeGroup ends a pause. It does nothing to a group that is not paused.
func (c *Client) ResumeGroup(ctx context.Context, queue, group string) error {
	return c.commandGroup(ctx, bsonproto.CmdResumeGroup, queue, group)
}

// commandGroup gives a command that needs only the group's name.
func (c *Client) commandGroup(ctx context.Context, cmd bsonproto.Command, queue, group string) error {
	return c.changeGroup(ctx, queue, group, bsonproto.GroupRequest{Cmd: cmd, Queue: queue, Group: Group{Name: group}})
}

func (c *Client) changeGroup(ctx context.Context, queue, group string, request any) error {
	err := c.changeQueue(ctx, queue, request)
	if bsonproto.CodeOf(err) == bsonproto.CodeNoGroup {
		return groupError(queue, group, ErrNoGroup)
	}
	return err
}

// SetValue sets one of the values that a queue keeps for its workers. There may be [MaxValues], of
// [MaxValueSize] bytes each.
func (c *Client) SetValue(ctx context.Context, queue, name string, value []byte) error {
	if len(value) > MaxValueSize {
		return queueError(queue, fmt.Errorf("a value may have %d bytes, and %q has %d", MaxValueSize, name, len(value)))
	}
	return c.changeQueue(ctx, queue, bsonproto.ValueRequest{Cmd: bsonproto.CmdSetValue, Queue: queue, Value: bsonproto.Value{Name: name, Value: value}})
}

// RemoveValue removes a shared value.
func (c *Client) RemoveValue(ctx context.Context, queue, name string) error {
	return c.changeQueue(ctx, queue, bsonproto.ValueRequest{Cmd: bsonproto.CmdRemoveValue, Queue: queue, Value: bsonproto.Value{Name: name}})
}

// Values returns a queue's shared values by name.
func (c *Client) Values(ctx context.Context, queue string) (map[string][]byte, error) {
	reply, err := readQueue[bsonproto.ValuesReply](ctx, c, queue, bsonproto.QueueRequest{Cmd: bsonproto.CmdListValues, Queue: queue})
	if err != nil {
		return nil, err
	}
	return valuesByName(reply.Values), nil
}

func valuesByName(values []bsonproto.Value) map[string][]byte {
	byName := make(map[string][]byte, len(values))
	for _, v := range values {
		byName[v.Name] = v.Value
	}
	return byName
}
