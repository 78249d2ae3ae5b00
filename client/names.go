package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// This file creates, lists, rewinds and removes the names of subscribers.

var (
	// ErrNoSubscriber means that the queue has no subscriber of that name, or that it was removed.
	ErrNoSubscriber = errors.New("the subscriber does not exist, or was removed")
	// ErrDisplaced means that a named subscriber was rewound, or was silent for so long that another took
	// over. What it had not committed is delivered again, to it or to that other one.
	ErrDisplaced = errors.New("the name was rewound or taken over, so what was not committed will come again")

	errTransientName = fmt.Errorf("%w, and a named subscriber needs a durable queue: create it with --durable", ErrTransient)
)

func subscriberError(queue, name string, err error) error {
	if err == nil {
		return nil
	}
	return queueError(queue, fmt.Errorf("subscriber %.140q: %w", name, err))
}

func findSubscriber(queue Queue, name string) (NamedSubscriber, error) {
	if queue.Storage == nil {
		return NamedSubscriber{}, queueError(queue.Name, errTransientName)
	}
	i := slices.IndexFunc(queue.Subscribers, func(s NamedSubscriber) bool { return s.Name == name })
	if i < 0 {
		return NamedSubscriber{}, subscriberError(queue.Name, name, ErrNoSubscriber)
	}
	return queue.Subscribers[i], nil
}

// ensureSubscriber returns the ID of a name, which it creates at from if it is new. trimmed says that
// retention had passed that point.
func (t *tracker) ensureSubscriber(ctx context.Context, name string, from origin) (id int64, trimmed bool, _ error) {
	found, err := findSubscriber(t.view().queue, name)
	if !errors.Is(err, ErrNoSubscriber) {
		return found.ID, false, err
	}
	start, trimmed, err := t.locate(ctx, from)
	if err != nil {
		return 0, false, err
	}
	request := bsonproto.SubscriberRequest{Cmd: bsonproto.CmdCreateSubscriber, Queue: t.name, QueueID: start.queue, Subscriber: start.named()}
	request.Subscriber.Name = name
	if err := t.client.changeQueue(ctx, t.name, request); err != nil {
		return 0, false, err
	}
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	// The GCM that answers a lookup may not have applied the change yet.
	for retry := (backoff.Backoff{Min: 10 * time.Millisecond, Max: time.Second}); ; {
		t.refresh(ctx)
		view := t.view()
		found, err = findSubscriber(view.queue, name)
		if err == nil || view.ended != nil || !retry.Wait(ctx) {
			return found.ID, trimmed && !from.resumes(), cmp.Or(view.ended, err)
		}
	}
}

// Subscribers returns a durable queue's named subscribers, in the order of their names. It asks the
// leader of each Exchange, so its figures are newer than those of [Client.Stats].
func (c *Client) Subscribers(ctx context.Context, queue string) ([]NamedSubscriberStats, error) {
	t, err := c.newTracker(ctx, queue, wire.MonitorSubscriber)
	if err != nil {
		return nil, err
	}
	positions, lists, err := t.listNames(ctx)
	if err != nil {
		return nil, err
	}
	all := make([]NamedSubscriberStats, len(positions))
	for i, position := range positions {
		all[i].Name = position.Name
		for epoch, list := range lists {
			lag, missed := list.Unread(position, epoch)
			all[i].Lag, all[i].Missed = all[i].Lag+lag, all[i].Missed+missed
			if status := statusOf(list, position.ID); status != nil {
				all[i].Attached, all[i].Standbys = all[i].Attached || status.Attached, max(all[i].Standbys, status.Standbys)
			}
		}
	}
	slices.SortFunc(all, func(a, b NamedSubscriberStats) int { return cmp.Compare(a.Name, b.Name) })
	return all, nil
}

// listNames returns the newest position of each name, and what the Exchanges know, by epoch.
func (t *tracker) listNames(ctx context.Context) (positions []NamedSubscriber, lists map[int64]wire.NameList, _ error) {
	queue := t.view().queue
	if queue.Storage == nil {
		return nil, nil, queueError(t.name, errTransientName)
	}
	if len(queue.Subscribers) == 0 { // The hosts may not know the service.
		return nil, nil, nil
	}
	lists = map[int64]wire.NameList{}
	for _, x := range queue.Exchanges {
		err := t.askLeader(ctx, x, wire.Hello{Service: wire.Name, Action: wire.List}, func(frames *leaderFrames) error {
			var list wire.NameList
			err := readDocument(frames, &list)
			lists[x.Epoch] = list
			return err
		})
		if err != nil && !errors.Is(err, errExchangeRemoved) {
			return nil, nil, err
		}
	}
	for _, position := range t.view().queue.Subscribers {
		for _, list := range lists {
			if status := statusOf(list, position.ID); status != nil {
				position = position.Newest(status.Position)
			}
		}
		positions = append(positions, position)
	}
	return positions, lists, nil
}

func statusOf(list wire.NameList, id int64) *wire.NameStatus {
	if i := slices.IndexFunc(list.Names, func(s wire.NameStatus) bool { return s.Position.ID == id }); i >= 0 {
		return &list.Names[i]
	}
	return nil
}

// RewindSubscriber moves a name's position, back or forward: to [FromStart], [FromTime], [FromLatest], a
// [Position], or now if to is nil. A subscriber that reads under the name goes on from there, or else its
// standby does. If retention has passed that point, the oldest stored message is the next, and the error
// is [ErrTrimmed].
func (c *Client) RewindSubscriber(ctx context.Context, queue, name string, to Start) error {
	from := originOf(to)
	if err := from.checkRewind(); err != nil {
		return subscriberError(queue, name, err)
	}
	t, err := c.newTracker(ctx, queue, wire.MonitorSubscriber)
	if err != nil {
		return err
	}
	found, err := findSubscriber(t.view().queue, name)
	if err != nil {
		return err
	}
	position, trimmed, err := t.locate(ctx, from)
	if err != nil {
		return err
	}
	defer t.start()()
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	lease := startLease(t, found.ID, true)
	if _, err = lease.acquire(ctx, func() {}); err == nil {
		lease.store(position)
	}
	switch storeErr := lease.release(); {
	case errors.Is(err, context.DeadlineExceeded):
		return openingError(queue, err, lease.conns.lastError())
	case errors.Is(cmp.Or(err, storeErr), ErrDisplaced):
		err = bsonproto.Failf(ReasonConflict, "another rewind came between, so ask again")
	case storeErr != nil:
		err = fmt.Errorf("%w: the rewind did not finish, so ask again: %w", ErrOutcomeUnknown, storeErr)
	case err == nil && trimmed:
		err = ErrTrimmed
	}
	return subscriberError(queue, name, err)
}

// RemoveSubscriber forgets a name and its position. The subscribers that read or wait under it end with
// [ErrNoSubscriber], which is also the error if there is no such name.
func (c *Client) RemoveSubscriber(ctx context.Context, queue, name string) error {
	err := c.changeQueue(ctx, queue, bsonproto.SubscriberRequest{Cmd: bsonproto.CmdRemoveSubscriber, Queue: queue, Subscriber: NamedSubscriber{Name: name}})
	if bsonproto.CodeOf(err) == bsonproto.CodeNoSubscriber {
		return subscriberError(queue, name, ErrNoSubscriber)
	}
	return err
}
