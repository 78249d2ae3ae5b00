package exchange

import (
	"cmp"
	"context"
	"time"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// heartbeatInterval is how often a publisher that is held back gets its last confirm again.
	heartbeatInterval = 500 * time.Millisecond
	// maxAbsent bounds the publishers that are remembered after they vanished without a goodbye.
	maxAbsent = 100_000
)

// sequence is what is remembered of a Go publisher across its connections, to recognise resends. The
// router's lock guards it.
type sequence struct {
	id          wire.PublisherID
	next        int64 // the number of its next new message
	offset      int64 // of its last message
	connections int
	lastSeen    time.Time
}

func (t *transient) servePublisher(c *zmtp.Conn, hello wire.Hello) error {
	id, err := publisherID(c, hello)
	if err != nil {
		return refuseInvalid(c, err)
	}
	if t.stopping.reached() {
		return t.refuseStopping(c)
	}
	p := &publisher{conn: c, name: hello.Client}
	t.clients.addPublisher(p)
	err = wire.Accept(c, t.router.join(p, id, hello))
	if err == nil {
		stop := context.AfterFunc(t.stopping, func() { c.SetReadDeadline(time.Now()) })
		err = t.readBatches(c, func(frame wire.BatchFrame) error { return t.publishBatch(p, frame) })
		stop()
	}
	t.router.leave(p, err == nil)
	t.clients.removePublisher(p)
	if err != nil && t.stopping.reached() {
		if hello.Level > level.First {
			_ = t.refusalOfRest(p).Frame().Write(c) // Without it, the publisher takes the rest to be in doubt.
		}
		c.SetReadDeadline(time.Time{})
		c.Linger() // The publisher then gets the last confirms, and resends only the rest.
		return nil
	}
	return err
}

// refusalOfRest tells a publisher that this Exchange has none of its unconfirmed messages.
func (t *transient) refusalOfRest(p *publisher) wire.RefusalFrame {
	last := t.router.confirmation(p)
	return wire.RefusalFrame{First: last.Next, Offset: last.Offset, Stopping: true, Reason: "it is stopping"}
}

// publishBatch forwards a batch, once its subscribers have room, and confirms it.
func (t *transient) publishBatch(p *publisher, frame wire.BatchFrame) error {
	confirm := func() error {
		if p.conn.Pending() > maxUnreadConfirms {
			return zmtp.ErrBacklog
		}
		return t.router.confirmation(p).Frame().Write(p.conn)
	}
	select {
	case <-t.opened.Done():
	case <-t.stopping.Done():
		return errStopped
	}
	if _, err := t.forward(t.stopping.Context, p, frame, confirm); err != nil {
		return err
	}
	return confirm()
}

func (t *transient) publishPlain(ctx context.Context, p *publisher, chunk []byte) (int, error) {
	noHeartbeat := func() error { return nil }
	return t.forward(ctx, p, wire.BatchFrame{Batch: message.Batch{Bytes: chunk}}, noHeartbeat)
}

// forward is [router.forward], once there is memory and the subscribers and groups have room. While it
// holds the publisher back, it calls heartbeat.
func (t *transient) forward(ctx context.Context, p *publisher, frame wire.BatchFrame, heartbeat func() error) (size int, _ error) {
	outgoing := len(frame.Batch.Bytes)
	if frame.Codec != wire.Raw {
		outgoing, _ = wire.DecodedSize(frame.Codec, frame.Batch.Bytes, t.frameLimit()) // decompress meets any error again.
	}
	if outgoing > memory.Large {
		lease := t.config.Server.Memory().Pool(memory.Outgoing).Lease()
		defer lease.Release() // The outboxes count the chunk by then.
		if err := lease.WaitInSteps(ctx, outgoing, heartbeatInterval, heartbeat); err != nil {
			return 0, err
		}
	}
	var lastHeartbeat time.Time
	for {
		// Each attempt decompresses anew, so a publisher that is held back holds only the bytes that it sent.
		var blocked obstacle
		err := t.decompress(frame, func(frame wire.BatchFrame) (err error) {
			size, blocked, err = t.router.forward(p, frame)
			return err
		})
		if blocked == (obstacle{}) {
			return size, err
		}
		start := time.Now()
		lastHeartbeat = cmp.Or(lastHeartbeat, start)
		err = blocked.await(ctx)
		t.paced.Add(int64(time.Since(start)))
		if err == nil && time.Since(lastHeartbeat) > heartbeatInterval {
			lastHeartbeat, err = time.Now(), heartbeat()
		}
		if err != nil {
			return 0, err
		}
	}
}

// join finds or begins a Go publisher's sequence, and puts its fences into the stream ahead of its messages.
func (r *router) join(p *publisher, id wire.PublisherID, hello wire.Hello) wire.Welcome {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, known := r.sequences[id.UserBound]
	if !known {
		s = &sequence{id: id}
		r.sequences[id.UserBound] = s
	}
	s.next = max(s.next, hello.Next) // It may have sent the messages between elsewhere, or given them up.
	s.connections++
	p.sequence = s
	if len(hello.Fences) > 0 {
		r.fences.add(hello.Fences)
		for subscriber := range r.subscribers {
			if !subscriber.plain {
				subscriber.live.fences.add(hello.Fences)
			}
		}
		r.sendAllPositions()
	}
	return wire.Welcome{Known: known, MaxPayload: r.maxPayload, Subscribers: r.listeners(), ClusterLevel: int(r.clusterLevel.Load())}
}

func (r *router) confirmation(p *publisher) wire.ConfirmFrame {
	r.mu.Lock()
	defer r.mu.Unlock()
	return wire.ConfirmFrame{Next: p.sequence.next, Offset: p.sequence.offset, Subscribers: int64(r.listeners())}
}

// leave undoes a join. After a goodbye there can be no resends, so there is nothing to remember.
func (r *router) leave(p *publisher, goodbye bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := p.sequence
	s.connections--
	s.lastSeen = time.Now()
	if s.connections == 0 && (goodbye || len(r.sequences) >= len(r.publishers)+maxAbsent) {
		delete(r.sequences, s.id.UserBound)
	}
	r.sendAllPositions() // Subscribers that wait at this publisher's fence elsewhere need this offset.
}
