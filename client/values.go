package client

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"sync/atomic"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/wire"
)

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

// workerValues keeps the newest of the shared values that the Exchanges send to a worker.
type workerValues struct {
	callback   func(map[string][]byte)
	inCallback atomic.Bool

	// lock guards the other fields, and is held while callback runs, so that no job overtakes that. It is a
	// channel, because a wait for a mutex would stop simulated time while the callback blocks.
	lock     chan struct{}
	revision int64
	byName   map[string][]byte // nil until the first values have come
}

func (v *workerValues) update(body []byte) error {
	var sent wire.SharedValues
	if err := bsonproto.Unmarshal(bytes.Clone(body), &sent); err != nil {
		return err
	}
	v.lock <- struct{}{}
	defer func() { <-v.lock }()
	before := v.byName
	if before != nil && sent.Revision <= v.revision {
		return nil
	}
	v.revision, v.byName = sent.Revision, valuesByName(sent.Values)
	if v.callback != nil && (before == nil || !maps.EqualFunc(before, v.byName, bytes.Equal)) {
		v.inCallback.Store(true)
		defer v.inCallback.Store(false)
		v.callback(v.byName)
	}
	return nil
}

func (v *workerValues) current() map[string][]byte {
	v.lock <- struct{}{}
	defer func() { <-v.lock }()
	return v.byName
}
