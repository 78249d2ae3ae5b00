package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/backoff"
)

// GroupConfig describes a group, whose workers share a durable queue's messages as jobs. Only Queue
// and Name are needed.
type GroupConfig struct {
	Queue, Name string
	// Prefixes select jobs by the start of their key. None means all.
	Prefixes []string
	// MaxAttempts is how often a job is tried before it is dead. The default is 5.
	MaxAttempts int
	// AckTimeout is how long a job may be with a worker that does not extend it. The default is 30 s.
	AckTimeout time.Duration
	// FromNow skips the messages that the queue already has.
	FromNow bool
	// Results names a durable queue that the workers store their results in.
	Results string
}

// ackTimeoutMillis rounds up, so that a short timeout does not become 0, which means the default.
func (g GroupConfig) ackTimeoutMillis() int64 {
	return (g.AckTimeout + time.Millisecond - 1).Milliseconds()
}

// checkMatches fails if a setting that g gives differs from that of the existing group.
func (g GroupConfig) checkMatches(has Group) error {
	differs := func(setting string, has, want any) error {
		return queueError(g.Queue, fmt.Errorf("group %q exists with %s %v, not %v: leave that setting out, or remove the group first",
			g.Name, setting, has, want))
	}
	set := func(prefixes []string) string {
		return fmt.Sprintf("%q", slices.Compact(slices.Sorted(slices.Values(prefixes))))
	}
	switch {
	case len(g.Prefixes) > 0 && set(g.Prefixes) != set(has.Prefixes):
		return differs("the prefixes", set(has.Prefixes), set(g.Prefixes))
	case g.MaxAttempts != 0 && g.MaxAttempts != has.MaxAttempts:
		return differs("max attempts", has.MaxAttempts, g.MaxAttempts)
	case g.AckTimeout != 0 && g.ackTimeoutMillis() != has.AckTimeoutMillis:
		return differs("the ack timeout", ackTimeoutOf(has), g.AckTimeout)
	case g.FromNow && has.FromMicros == 0:
		return differs("its start at", "the oldest message", "now")
	case g.Results != "" && g.Results != has.Results:
		return differs("the results queue", fmt.Sprintf("%q", has.Results), fmt.Sprintf("%q", g.Results))
	}
	return nil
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
// checks that the settings which are not zero are the group's.
func (c *Client) CreateGroup(ctx context.Context, config GroupConfig) error {
	_, err := c.createGroup(ctx, config)
	return err
}

// createGroup returns a description of the queue that has the group.
func (c *Client) createGroup(ctx context.Context, config GroupConfig) (queue Queue, err error) {
	if config.MaxAttempts < 0 || config.AckTimeout < 0 {
		return queue, errors.New("a group's attempts and ack timeout cannot be negative")
	}
	err = c.changeQueue(ctx, config.Queue, bsonproto.GroupRequest{
		Cmd: bsonproto.CmdCreateGroup, Queue: config.Queue, FromNow: config.FromNow,
		Group: Group{
			Name: config.Name, Prefixes: config.Prefixes, MaxAttempts: config.MaxAttempts,
			AckTimeoutMillis: config.ackTimeoutMillis(), Results: config.Results,
		},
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

// RemoveGroup removes a group with its waiting and dead jobs, and ends its workers. It fails with
// [ErrNoGroup] if there is none of that name.
func (c *Client) RemoveGroup(ctx context.Context, queue, group string) error {
	err := c.changeQueue(ctx, queue, bsonproto.GroupRequest{Cmd: bsonproto.CmdRemoveGroup, Queue: queue, Group: Group{Name: group}})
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
