package client

import (
	"cmp"
	"context"
	"fmt"

	"github.com/roq-go/roq/bsonproto"
)

// QueueConfig describes a new queue.
type QueueConfig struct {
	// Name is 1 to 128 of A-Z a-z 0-9 . _ - and starts with a letter or digit.
	Name string
	// Host runs the queue's Monitor and first Exchange. If it is empty, the GCM chooses.
	Host string
	// NoPlainPorts saves the ports that only plain ZeroMQ sockets need.
	NoPlainPorts bool
	// Storage makes the queue durable. Its zero fields take their defaults, which [Client.Queue] shows.
	Storage *Storage
}

// CreateQueue creates a queue with one Exchange, and returns when it is usable. It fails with
// [ErrQueueExists] if the name is taken.
func (c *Client) CreateQueue(ctx context.Context, config QueueConfig) error {
	err := c.change(ctx, config.Name, bsonproto.CreateQueueRequest{
		Cmd: bsonproto.CmdCreateQueue, Queue: config.Name, Host: config.Host, NoPlainPorts: config.NoPlainPorts,
		Storage: config.Storage,
	})
	if bsonproto.ReasonOf(err) == ReasonExists {
		return queueError(config.Name, ErrQueueExists)
	}
	return err
}

// SetStorage changes those of a durable queue's settings that are not zero in storage. Replicas are
// added and removed after it returns. A lower limit deletes messages: see [Client.PreviewStorage].
func (c *Client) SetStorage(ctx context.Context, queue string, storage Storage) error {
	return c.change(ctx, queue, bsonproto.SetStorageRequest{Cmd: bsonproto.CmdSetStorage, Queue: queue, Storage: storage})
}

// PreviewStorage returns how many stored messages [Client.SetStorage] would delete now. It changes nothing.
func (c *Client) PreviewStorage(ctx context.Context, queue string, storage Storage) (deletes int64, err error) {
	var reply bsonproto.PreviewReply
	err = c.about(ctx, queue, func(ctx context.Context) error {
		return c.gcms.Read(ctx, bsonproto.SetStorageRequest{Cmd: bsonproto.CmdPreviewStorage, Queue: queue, Storage: storage}, &reply)
	})
	return reply.Deletes, err
}

// RemoveQueue removes a queue, running or stopped, and deletes what it stores.
func (c *Client) RemoveQueue(ctx context.Context, name string) error {
	err := c.change(ctx, name, bsonproto.QueueRequest{Cmd: bsonproto.CmdRemoveQueue, Queue: name})
	if err == nil {
		c.forget(name)
	}
	return err
}

// StopQueue stops a queue, which keeps its name and ports. It fails with [ErrQueueStopped] if the
// queue is stopped already.
func (c *Client) StopQueue(ctx context.Context, name string) error {
	err := c.change(ctx, name, bsonproto.QueueRequest{Cmd: bsonproto.CmdStopQueue, Queue: name})
	return asStopped(name, err)
}

// StartQueue starts a stopped queue.
func (c *Client) StartQueue(ctx context.Context, name string) error {
	return c.change(ctx, name, bsonproto.QueueRequest{Cmd: bsonproto.CmdStartQueue, Queue: name})
}

// AddExchange adds an Exchange to a running queue. If host is empty, the GCM chooses.
func (c *Client) AddExchange(ctx context.Context, queue, host string) error {
	err := c.change(ctx, queue, bsonproto.AddExchangeRequest{Cmd: bsonproto.CmdAddExchange, Queue: queue, Host: host})
	return asStopped(queue, err)
}

// RemoveExchange retires an Exchange, and returns when it takes no new publishers. It leaves the
// queue's description once its publishers have moved and its subscribers have read everything. A
// durable one is sealed instead, and stays until retention has emptied it.
func (c *Client) RemoveExchange(ctx context.Context, queue string, id int) error {
	err := c.change(ctx, queue, bsonproto.RemoveExchangeRequest{Cmd: bsonproto.CmdRemoveExchange, Queue: queue, Exchange: id})
	return asStopped(queue, err)
}

// DiscardExchange removes a durable Exchange at once, and deletes its messages.
func (c *Client) DiscardExchange(ctx context.Context, queue string, id int) error {
	request := bsonproto.RemoveExchangeRequest{Cmd: bsonproto.CmdRemoveExchange, Queue: queue, Exchange: id, Discard: true}
	return asStopped(queue, c.change(ctx, queue, request))
}

// SetRules replaces a queue's scaling rules. Rules without a name are called "default".
func (c *Client) SetRules(ctx context.Context, queue string, rules Rules) error {
	rules.Name = cmp.Or(rules.Name, "default")
	return c.change(ctx, queue, bsonproto.SetRulesRequest{Cmd: bsonproto.CmdReplaceRules, Queue: queue, Rules: rules})
}

// ClearRules stops a queue's scaling. It keeps the Exchanges that it has.
func (c *Client) ClearRules(ctx context.Context, queue string) error {
	return c.change(ctx, queue, bsonproto.QueueRequest{Cmd: bsonproto.CmdClearRules, Queue: queue})
}

// DrainHost begins to move a host's Monitors and Exchanges to other hosts. When all have gone,
// [Client.Hosts] shows it as [HostDrained].
func (c *Client) DrainHost(ctx context.Context, host string) error {
	return c.changeHost(ctx, bsonproto.CmdDrainHost, host)
}

// ResumeHost lets a draining or drained host take work again.
func (c *Client) ResumeHost(ctx context.Context, host string) error {
	return c.changeHost(ctx, bsonproto.CmdResumeHost, host)
}

// RemoveHost makes the cluster forget a host.
func (c *Client) RemoveHost(ctx context.Context, host string) error {
	return c.changeHost(ctx, bsonproto.CmdRemoveHost, host)
}

// Queue describes a queue, running or stopped. It always asks a GCM.
func (c *Client) Queue(ctx context.Context, name string) (Queue, error) {
	queue, err := c.lookup(ctx, name, 0)
	if err != nil {
		return queue, err
	}
	return withHealth(queue), nil
}

// Queues describes all queues, in the order of their names.
func (c *Client) Queues(ctx context.Context) ([]Queue, error) {
	var reply bsonproto.QueuesReply
	err := c.list(ctx, bsonproto.CmdListQueues, &reply)
	for i, queue := range reply.Queues {
		reply.Queues[i] = withHealth(queue)
	}
	return reply.Queues, err
}

// Hosts describes all hosts, in the order of their names.
func (c *Client) Hosts(ctx context.Context) ([]Host, error) {
	var reply bsonproto.HostsReply
	err := c.list(ctx, bsonproto.CmdListHosts, &reply)
	return reply.Hosts, err
}

// Stats returns a queue's figures over the last second.
func (c *Client) Stats(ctx context.Context, queue string) (QueueStats, error) {
	var reply bsonproto.StatsReply
	err := c.about(ctx, queue, func(ctx context.Context) error {
		err := c.gcms.Read(ctx, bsonproto.QueueRequest{Cmd: bsonproto.CmdStats, Queue: queue}, &reply)
		if err == nil && len(reply.Queues) != 1 {
			return fmt.Errorf("the GCM sent the figures of %d queues", len(reply.Queues))
		}
		return err
	})
	if err != nil {
		return QueueStats{}, asStopped(queue, err)
	}
	return reply.Queues[0], nil
}

// AllStats returns the figures of all queues over the last second, in the order of their names.
func (c *Client) AllStats(ctx context.Context) ([]QueueStats, error) {
	var reply bsonproto.StatsReply
	err := c.list(ctx, bsonproto.CmdStats, &reply)
	return reply.Queues, err
}

func (c *Client) change(ctx context.Context, queue string, request any) error {
	return c.about(ctx, queue, func(ctx context.Context) error { return c.gcms.Change(ctx, request) })
}

func (c *Client) changeHost(ctx context.Context, cmd bsonproto.Command, host string) error {
	return c.whileOpen(ctx, func(ctx context.Context) error {
		return c.gcms.Change(ctx, bsonproto.HostRequest{Cmd: cmd, Host: host})
	})
}

func (c *Client) list(ctx context.Context, cmd bsonproto.Command, reply any) error {
	return c.whileOpen(ctx, func(ctx context.Context) error { return c.gcms.Read(ctx, bsonproto.Header{Cmd: cmd}, reply) })
}

// asStopped turns a GCM's answer that the queue is stopped into [ErrQueueStopped].
func asStopped(queue string, err error) error {
	if bsonproto.CodeOf(err) == CodeQueueStopped {
		return queueError(queue, ErrQueueStopped)
	}
	return err
}
