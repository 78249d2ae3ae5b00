package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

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
	// Keyed makes the queue keyed: each key then has one order, whoever publishes it. Such a queue is durable, also
	// without Storage, and has no plain ports.
	Keyed *Keyed
	// IfNotExists accepts a queue of this name that exists, if it is of the same kind: transient, durable or keyed.
	// Its other settings are neither compared nor changed.
	IfNotExists bool
}

// CreateQueue creates a queue with one Exchange, and returns when it is usable. It fails with
// [ErrQueueExists] if the name is taken, but see [QueueConfig.IfNotExists].
func (c *Client) CreateQueue(ctx context.Context, config QueueConfig) error {
	err := c.createQueue(ctx, config)
	if !config.IfNotExists || !errors.Is(err, ErrQueueExists) {
		return err
	}
	existing, err := c.Queue(ctx, config.Name)
	switch {
	case errors.Is(err, ErrNoQueue): // It has just been removed.
		return c.createQueue(ctx, config)
	case err != nil:
		return err
	}
	if is, wanted := kindName(existing.Storage, existing.Keyed), kindName(config.Storage, config.Keyed); is != wanted {
		return queueError(config.Name, fmt.Errorf("%w, and is %s, not %s", ErrQueueExists, is, wanted))
	}
	return nil
}

func kindName(storage *Storage, keyed *Keyed) string {
	switch {
	case keyed != nil:
		return "keyed"
	case storage != nil:
		return "durable"
	}
	return "transient"
}

func (c *Client) createQueue(ctx context.Context, config QueueConfig) error {
	if config.Keyed != nil { // An older GCM would ignore that, and create an ordinary queue.
		if err := c.checkLevel(ctx); err != nil {
			return fmt.Errorf("cannot create a keyed queue: %w", err)
		}
	}
	err := c.changeQueue(ctx, config.Name, bsonproto.CreateQueueRequest{
		Cmd: bsonproto.CmdCreateQueue, Queue: config.Name, Host: config.Host, NoPlainPorts: config.NoPlainPorts,
		Storage: config.Storage, Keyed: config.Keyed,
	})
	if bsonproto.ReasonOf(err) == ReasonExists {
		return queueError(config.Name, ErrQueueExists)
	}
	return err
}

// SetStorage changes those of a durable queue's settings that are not zero in storage. Replicas are
// added and removed after it returns. A lower limit deletes messages: see [Client.PreviewStorage].
func (c *Client) SetStorage(ctx context.Context, queue string, storage Storage) error {
	return c.changeQueue(ctx, queue, bsonproto.SetStorageRequest{Cmd: bsonproto.CmdSetStorage, Queue: queue, Storage: storage})
}

// ResetReplicas gives a durable queue the replicas of a new one: 1 until the cluster has three hosts, and then 3.
func (c *Client) ResetReplicas(ctx context.Context, queue string) error {
	if err := c.checkLevel(ctx); err != nil {
		return err // An older GCM would take the request for one that changes nothing.
	}
	return c.changeQueue(ctx, queue, bsonproto.SetStorageRequest{Cmd: bsonproto.CmdSetStorage, Queue: queue, DefaultReplicas: true})
}

// PreviewStorage returns how many stored messages [Client.SetStorage] would delete now. It changes nothing.
func (c *Client) PreviewStorage(ctx context.Context, queue string, storage Storage) (deletes int64, err error) {
	reply, err := readQueue[bsonproto.PreviewReply](ctx, c, queue, bsonproto.SetStorageRequest{Cmd: bsonproto.CmdPreviewStorage, Queue: queue, Storage: storage})
	return reply.Deletes, err
}

// RemoveQueue removes a queue, running or stopped, and deletes what it stores.
func (c *Client) RemoveQueue(ctx context.Context, name string) error {
	return c.removeQueue(ctx, name, bsonproto.QueueRequest{Cmd: bsonproto.CmdRemoveQueue, Queue: name})
}

// RemoveQueueIf is [Client.RemoveQueue] for the queue with this [Queue.ID]. It fails with [ReasonConflict]
// if the name now belongs to another.
func (c *Client) RemoveQueueIf(ctx context.Context, name, id string) error {
	return c.removeQueue(ctx, name, bsonproto.RemoveQueueIfRequest{Cmd: bsonproto.CmdRemoveQueueIf, Queue: name, QueueID: id})
}

func (c *Client) removeQueue(ctx context.Context, name string, request any) error {
	err := c.changeQueue(ctx, name, request)
	if err == nil {
		c.queues.remove(name)
	}
	return err
}

// StopQueue stops a queue, which keeps its name and ports. It fails with [ErrQueueStopped] if the
// queue is stopped already.
func (c *Client) StopQueue(ctx context.Context, name string) error {
	err := c.changeQueue(ctx, name, bsonproto.QueueRequest{Cmd: bsonproto.CmdStopQueue, Queue: name})
	return asStopped(name, err)
}

// StartQueue starts a stopped queue.
func (c *Client) StartQueue(ctx context.Context, name string) error {
	return c.changeQueue(ctx, name, bsonproto.QueueRequest{Cmd: bsonproto.CmdStartQueue, Queue: name})
}

// AddExchange adds an Exchange to a running queue. If host is empty, the GCM chooses.
//
// In a keyed queue it splits a range, and returns when the keys have moved. If that takes over 8 s, it fails
// with [ReasonPending] and the cause, and the split goes on.
func (c *Client) AddExchange(ctx context.Context, queue, host string) error {
	err := c.changeQueue(ctx, queue, bsonproto.AddExchangeRequest{Cmd: bsonproto.CmdAddExchange, Queue: queue, Host: host})
	return asStopped(queue, err)
}

// RemoveExchange retires an Exchange, and returns when it takes no new publishers. It leaves the
// queue's description once its publishers have moved and its subscribers have read everything. A
// durable one is sealed instead, and stays until retention has emptied it.
//
// In a keyed queue it first merges the Exchange's keys into a neighbour's, and waits as [Client.AddExchange] does.
func (c *Client) RemoveExchange(ctx context.Context, queue string, id int) error {
	err := c.changeQueue(ctx, queue, bsonproto.RemoveExchangeRequest{Cmd: bsonproto.CmdRemoveExchange, Queue: queue, Exchange: id})
	return asStopped(queue, err)
}

// DiscardExchange removes a durable Exchange at once, and deletes its messages.
func (c *Client) DiscardExchange(ctx context.Context, queue string, id int) error {
	request := bsonproto.RemoveExchangeRequest{Cmd: bsonproto.CmdRemoveExchange, Queue: queue, Exchange: id, Discard: true}
	return asStopped(queue, c.changeQueue(ctx, queue, request))
}

// SetRules replaces a queue's scaling rules. Rules without a name are called "default".
func (c *Client) SetRules(ctx context.Context, queue string, rules Rules) error {
	return c.changeQueue(ctx, queue, bsonproto.SetRulesRequest{Cmd: bsonproto.CmdReplaceRules, Queue: queue, Rules: withDefaultName(rules)})
}

// ReplaceRulesIf replaces the rules of the queue with this [Queue.ID], if they are still was, as [Client.Queue]
// gave them. Otherwise it fails with [ReasonConflict]. Nil stands for no rules.
func (c *Client) ReplaceRulesIf(ctx context.Context, queue, id string, was, rules *Rules) error {
	request := bsonproto.ReplaceRulesIfRequest{Cmd: bsonproto.CmdReplaceRulesIf, Queue: queue, QueueID: id, Was: was}
	if rules != nil {
		request.Rules = new(withDefaultName(*rules))
	}
	return c.changeQueue(ctx, queue, request)
}

func withDefaultName(rules Rules) Rules {
	rules.Name = cmp.Or(rules.Name, "default")
	return rules
}

// ClearRules stops a queue's scaling. It keeps the Exchanges that it has.
func (c *Client) ClearRules(ctx context.Context, queue string) error {
	return c.changeQueue(ctx, queue, bsonproto.QueueRequest{Cmd: bsonproto.CmdClearRules, Queue: queue})
}

// Queue describes a queue, running or stopped. It always asks a GCM.
func (c *Client) Queue(ctx context.Context, name string) (Queue, error) {
	queue, err := c.lookup(ctx, c.gcms.Lookup, name, 0)
	if err != nil {
		return queue, err
	}
	return withHealth(queue), nil
}

// Queues describes all queues, in the order of their names.
func (c *Client) Queues(ctx context.Context) ([]Queue, error) {
	reply, err := read[bsonproto.QueuesReply](ctx, c, bsonproto.CmdListQueues)
	for i, queue := range reply.Queues {
		reply.Queues[i] = withHealth(queue)
	}
	return reply.Queues, err
}

// withHealth gives a queue the health [HealthUnknown] if the GCM is too old to report one.
func withHealth(queue Queue) Queue {
	if queue.Health == "" {
		queue.Health, queue.Reason = HealthUnknown, "the GCM that was asked runs a version that does not tell"
	}
	return queue
}

// Stats returns a queue's figures over the last second.
func (c *Client) Stats(ctx context.Context, queue string) (QueueStats, error) {
	reply, err := readQueue[bsonproto.StatsReply](ctx, c, queue, bsonproto.QueueRequest{Cmd: bsonproto.CmdStats, Queue: queue})
	if err == nil && len(reply.Queues) != 1 {
		err = queueError(queue, fmt.Errorf("the GCM sent the figures of %d queues", len(reply.Queues)))
	}
	if err != nil {
		return QueueStats{}, asStopped(queue, err)
	}
	return reply.Queues[0], nil
}

// AllStats returns the figures of all queues over the last second, in the order of their names.
func (c *Client) AllStats(ctx context.Context) ([]QueueStats, error) {
	reply, err := read[bsonproto.StatsReply](ctx, c, bsonproto.CmdStats)
	return reply.Queues, err
}

// onQueue makes a call that concerns one queue, and names the queue in its error.
func (c *Client) onQueue(ctx context.Context, queue string, call func(context.Context) error) error {
	if err := bsonproto.CheckQueueName(queue); err != nil {
		return err
	}
	err := queueError(queue, c.whileOpen(ctx, call))
	if errors.Is(err, ErrNoQueue) {
		c.queues.remove(queue)
	}
	return err
}

func (c *Client) changeQueue(ctx context.Context, queue string, request any) error {
	return c.onQueue(ctx, queue, func(ctx context.Context) error { return c.gcms.Change(ctx, request) })
}

func readQueue[Reply any](ctx context.Context, c *Client, queue string, request any) (reply Reply, err error) {
	err = c.onQueue(ctx, queue, func(ctx context.Context) error { return c.gcms.Read(ctx, request, &reply) })
	return reply, err
}

func asStopped(queue string, err error) error {
	if bsonproto.CodeOf(err) == bsonproto.CodeQueueStopped {
		return queueError(queue, ErrQueueStopped)
	}
	return err
}

// VerifyQueue has every replica of a durable queue read from its disk, and returns what was found.
// Damage that another replica can repair is repaired. The queue goes on working meanwhile.
func (c *Client) VerifyQueue(ctx context.Context, queue string) (Verification, error) {
	if err := c.changeQueue(ctx, queue, bsonproto.QueueRequest{Cmd: bsonproto.CmdVerifyQueue, Queue: queue}); err != nil {
		return Verification{}, err
	}
	return c.awaitVerification(ctx, queue)
}

// SalvageQueue carries out each [VerifiedExchange.Salvage] of what [Client.VerifyQueue]
// has returned, and so gives up the messages that those name. It returns the verification of the
// result, or v itself if there is nothing to salvage. Replicas are added again after it returns.
func (c *Client) SalvageQueue(ctx context.Context, v Verification) (Verification, error) {
	request := bsonproto.SalvageRequest{Cmd: bsonproto.CmdSalvageQueue, Queue: v.Queue}
	for _, x := range v.Exchanges {
		if x.Salvage != nil {
			request.Exchanges = append(request.Exchanges, x.ID)
		}
	}
	if len(request.Exchanges) == 0 {
		return v, nil
	}
	if err := c.changeQueue(ctx, v.Queue, request); err != nil {
		return v, err
	}
	after, err := c.awaitVerification(ctx, v.Queue)
	if err != nil {
		return after, err
	}
	for _, x := range after.Exchanges {
		runs := slices.ContainsFunc(x.Replicas, func(r VerifiedReplica) bool {
			return r.Verdict == VerdictIntact || r.Verdict == VerdictRepaired
		})
		if slices.Contains(request.Exchanges, x.ID) && (x.Salvaged == nil || !runs) {
			return after, fmt.Errorf("the salvage of Exchange %d of the queue %s has not brought it back: see what its replicas say", x.ID, v.Queue)
		}
	}
	return after, nil
}

// awaitVerification needs no pause between its requests, since the GCM holds each for up to 2 s.
func (c *Client) awaitVerification(ctx context.Context, queue string) (Verification, error) {
	for {
		reply, err := readQueue[bsonproto.VerificationReply](ctx, c, queue, bsonproto.QueueRequest{Cmd: bsonproto.CmdVerification, Queue: queue})
		if err != nil || reply.Done {
			return reply.Verification, err
		}
	}
}
