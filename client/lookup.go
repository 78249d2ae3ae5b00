package client

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client/internal/gcmconn"
)

// lookupFunc sends a request to the GCMs' lookup port.
type lookupFunc func(ctx context.Context, request, reply any) error

// lookup asks a GCM that knows at least minRevision to describe a queue, and caches the answer.
func (c *Client) lookup(ctx context.Context, ask lookupFunc, name string, minRevision int64) (Queue, error) {
	var reply bsonproto.QueueReply
	err := c.onQueue(ctx, name, func(ctx context.Context) error {
		return ask(ctx, bsonproto.QueueRequest{Cmd: bsonproto.CmdQueue, Queue: name, MinRevision: minRevision}, &reply)
	})
	if err != nil {
		return Queue{}, err
	}
	if cached, ok := c.queues.get(name); ok && cached.ID != reply.Queue.ID {
		c.queues.remove(name) // The revisions of an earlier queue of this name say nothing about the new one.
	}
	c.queues.put(reply.Queue)
	return reply.Queue, nil
}

// lookupOrCached is a lookup that falls back on the cache when no GCM can answer.
func (c *Client) lookupOrCached(ctx context.Context, name string) (Queue, error) {
	ask := c.gcms.Lookup
	if _, ok := c.queues.get(name); ok {
		ask = c.gcms.LookupOnce
	}
	queue, err := c.lookup(ctx, ask, name, 0)
	if errors.Is(err, ErrNoGCM) || gcmconn.IsRetryable(err) {
		if cached, ok := c.queues.get(name); ok {
			return cached, nil
		}
	}
	return queue, err
}

// maxCachedQueues bounds a queueCache, which does not learn of every queue that is removed.
const maxCachedQueues = 2048

// queueCache holds the latest known descriptions of queues, for when no GCM answers. It stores and
// returns copies, and is safe for concurrent use.
type queueCache struct {
	mu     sync.Mutex
	byName map[string]Queue
}

// put stores a description, unless the cache has a later one.
func (c *queueCache) put(queue Queue) {
	c.mu.Lock()
	defer c.mu.Unlock()
	cached, ok := c.byName[queue.Name]
	if !ok && len(c.byName) >= maxCachedQueues {
		for name := range c.byName { // Any entry may go, since each tracker keeps its own description.
			delete(c.byName, name)
			break
		}
	}
	if queue.Revision >= cached.Revision {
		c.byName[queue.Name] = cloneQueue(queue)
	}
}

func (c *queueCache) get(name string) (Queue, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	queue, ok := c.byName[name]
	return cloneQueue(queue), ok
}

// newerThan returns a later description of the same queue, if there is one.
func (c *queueCache) newerThan(known Queue) (Queue, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cached := c.byName[known.Name]; cached.ID == known.ID && cached.Revision > known.Revision {
		return cloneQueue(cached), true
	}
	return Queue{}, false
}

func (c *queueCache) remove(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.byName, name)
}

func cloneQueue(queue Queue) Queue {
	queue.Groups, queue.Ends = slices.Clone(queue.Groups), slices.Clone(queue.Ends)
	for i, group := range queue.Groups {
		queue.Groups[i].Prefixes = slices.Clone(group.Prefixes)
		queue.Groups[i].Patterns = slices.Clone(group.Patterns)
		queue.Groups[i].Starts = slices.Clone(group.Starts)
	}
	queue.Subscribers = slices.Clone(queue.Subscribers)
	for i, s := range queue.Subscribers {
		queue.Subscribers[i].Starts, queue.Subscribers[i].Histories = slices.Clone(s.Starts), slices.Clone(s.Histories)
		queue.Subscribers[i].NextValue = slices.Clone(s.NextValue)
	}
	queue.Exchanges = slices.Clone(queue.Exchanges)
	for i, x := range queue.Exchanges {
		queue.Exchanges[i].Replicas = slices.Clone(x.Replicas)
	}
	return queue
}
