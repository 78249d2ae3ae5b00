package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	loadQueue = "load"
	// A backlog has largeBacklog messages of the largest size, or as many bytes as two in small ones.
	largeBacklog, smallPayload = 12, 1000
)

func (p pressed) create(ctx context.Context, queue string, durable bool) error {
	config := client.QueueConfig{Name: queue, NoPlainPorts: queue != loadQueue}
	if durable {
		config.Storage = &bsonproto.Storage{Replicas: p.pressure.hosts}
	}
	return p.client.CreateQueue(ctx, config)
}

// fill creates a durable queue that holds count numbered messages.
func (p pressed) fill(ctx context.Context, queue string, count, size int) error {
	if err := p.create(ctx, queue, true); err != nil {
		return err
	}
	return p.publish(ctx, queue, count, size)
}

func (p pressed) publish(ctx context.Context, queue string, count, size int) error {
	pub, err := p.client.Publisher(ctx, queue)
	if err != nil {
		return err
	}
	for i := 0; i < count && err == nil; i++ {
		err = pub.Publish(ctx, []byte("k"), numbered(i, size))
	}
	return errors.Join(err, pub.Close())
}

// backlog returns the number and size of the messages in a backlog.
func (p pressed) backlog(large bool) (count, size int) {
	if large {
		return largeBacklog, p.maxMessage
	}
	return 2 * p.maxMessage / smallPayload, smallPayload
}

// dealer opens a socket at the gateway that has sent one request.
func (p pressed) dealer(ctx context.Context, request ...string) (*zmtp.Conn, error) {
	c, err := p.socket(ctx, p.rig.hosts[0].addr(gatewayPort), zmtp.Dealer)
	if err != nil {
		return nil, err
	}
	var frames [][]byte
	for _, frame := range request {
		frames = append(frames, []byte(frame))
	}
	return c, c.Send(frames...)
}

// expectReplay reads count numbered messages from a socket that has sent REPLAY.
func (p pressed) expectReplay(ctx context.Context, c *zmtp.Conn, count int) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return c.Within(ctx, func() error {
		return expectNumbers(0, count, func() ([]byte, error) {
			switch frames, err := c.Receive(2 * p.maxMessage); {
			case err != nil:
				return nil, err
			case string(frames[0]) == "READY":
				return []byte(probe), nil
			case string(frames[0]) != "MSG":
				return nil, fmt.Errorf("a replay got %.80q", frames)
			default:
				return frames[2], nil
			}
		})
	})
}

// stalledReplays are REPLAY sockets that never read, beside one that must get everything.
func stalledReplays(large bool) load {
	return func(ctx context.Context, p pressed, n int) error {
		count, size := p.backlog(large)
		err := p.fill(ctx, loadQueue, count, size)
		var last *zmtp.Conn
		for i := 0; i <= n && err == nil; i++ {
			last, err = p.dealer(ctx, "REPLAY", loadQueue+"/", "start")
		}
		if err != nil {
			return err
		}
		return p.expectReplay(ctx, last, count)
	}
}

// stalledSubscribers are Go subscribers that never read, beside one that must get everything.
func stalledSubscribers(large bool) load {
	return func(ctx context.Context, p pressed, n int) error {
		count, size := p.backlog(large)
		err := p.fill(ctx, loadQueue, count, size)
		var last *client.Subscriber
		for i := 0; i <= n && err == nil; i++ {
			last, err = p.client.SubscribeWith(ctx, client.SubscriberConfig{Queue: loadQueue, From: client.FromStart})
		}
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		return expectNumbers(0, count, func() ([]byte, error) { return next(ctx, last) })
	}
}

// stalledSubs are SUB sockets that never read, on a plain port and at the gateway by turns.
func stalledSubs(ctx context.Context, p pressed, n int) error {
	if err := p.create(ctx, loadQueue, true); err != nil {
		return err
	}
	queue, err := p.client.Queue(ctx, loadQueue)
	if err != nil {
		return err
	}
	pub, err := p.client.Publisher(ctx, loadQueue)
	if err != nil {
		return err
	}
	s := stage{rig: p.rig, pub: pub}
	for i := 0; i < n && err == nil; i++ {
		if i%2 == 0 {
			_, err = s.attachedSocket(ctx, queue.Exchanges[0].Back, "")
		} else {
			_, err = s.attachedSocket(ctx, p.rig.hosts[0].addr(gatewayPort), loadQueue+"/")
		}
	}
	if err != nil {
		return err
	}
	return p.publish(ctx, loadQueue, largeBacklog, p.maxMessage)
}

// publishers each have one of the largest messages confirmed at the same moment, spread over queues.
func publishers(durable bool, queues int) load {
	return func(ctx context.Context, p pressed, n int) error {
		var pubs []*client.Publisher
		for i := range n {
			queue := loadQueue + strconv.Itoa(i%queues)
			if i < queues {
				if err := p.create(ctx, queue, durable); err != nil {
					return err
				}
			}
			pub, err := p.client.PublisherWith(ctx, client.PublisherConfig{Queue: queue, DeliveryTimeout: patience})
			if err != nil {
				return err
			}
			pubs = append(pubs, pub)
		}
		var all errgroup.Group
		payload := numbered(0, p.maxMessage)
		for _, pub := range pubs {
			all.Go(func() error { return errors.Join(pub.Publish(ctx, []byte("k"), payload), pub.Close()) })
		}
		return all.Wait()
	}
}

// pushes each send one of the largest messages, and all must be stored. Half go to a plain port,
// and the others through the gateway, each to a queue of its own.
func pushes(ctx context.Context, p pressed, n int) error {
	payload := numbered(0, p.maxMessage)
	sockets, topics := make([]*zmtp.Conn, n), make([]string, n)
	for i := range n {
		name := loadQueue
		if i%2 == 1 {
			name += strconv.Itoa(i)
		}
		if i == 0 || i%2 == 1 {
			if err := p.create(ctx, name, true); err != nil {
				return err
			}
		}
		queue, err := p.client.Queue(ctx, name)
		if err != nil {
			return err
		}
		addr := p.rig.hosts[0].addr(gatewayPort)
		if topics[i] = name + "/k"; i%2 == 0 {
			addr = queue.Exchanges[0].Front
		}
		if sockets[i], err = p.socket(ctx, addr, zmtp.Push); err != nil {
			return err
		}
	}
	for i, c := range sockets {
		head := zmtp.AppendHeader(zmtp.AppendFrame(nil, []byte(topics[i]), true), len(payload), false)
		if err := c.WriteShared(head, payload); err != nil {
			return err
		}
	}
	return await(ctx, "all is stored", func() error {
		m, err := p.rig.hosts[0].metrics(ctx)
		if stored := int(m["roq_stored_bytes"]) / p.maxMessage; err == nil && stored < n+16*mebibyte/p.maxMessage {
			err = fmt.Errorf("it holds about %d messages", stored)
		}
		return err
	})
}

// idleGroups have a backlog and no workers, but for one whose backlog is worked off.
func idleGroups(ctx context.Context, p pressed, n int) error {
	if err := p.fill(ctx, loadQueue, largeBacklog, p.maxMessage); err != nil {
		return err
	}
	for i := range n {
		if err := p.client.CreateGroup(ctx, client.GroupConfig{Queue: loadQueue, Name: "g" + strconv.Itoa(i)}); err != nil {
			return err
		}
	}
	return p.workOff(ctx, "g0")
}

// stalledWorkers are WORK sockets that never read, each with a group of its own, beside a worker
// that must get everything.
func stalledWorkers(ctx context.Context, p pressed, n int) error {
	err := idleGroups(ctx, p, n+2)
	for i := 0; i < n && err == nil; i++ {
		_, err = p.dealer(ctx, "WORK", loadQueue+"/g"+strconv.Itoa(i+2), "100")
	}
	if err != nil {
		return err
	}
	return p.workOff(ctx, "g1")
}

func (p pressed) workOff(ctx context.Context, group string) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	done := map[int]bool{}
	config := client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: loadQueue, Name: group}}
	err := p.client.Work(ctx, config, func(_ context.Context, job *client.Job) ([]byte, error) {
		if done[numberOf(job.Payload)] = true; len(done) == largeBacklog {
			cancel()
		}
		return nil, nil
	})
	if err == nil && len(done) < largeBacklog {
		err = fmt.Errorf("a worker got %d of %d jobs", len(done), largeBacklog)
	}
	return err
}

// peeks look at a queue over HTTP, again and again, while large messages pass.
func peeks(ctx context.Context, p pressed, n int) error {
	if err := p.create(ctx, loadQueue, false); err != nil {
		return err
	}
	publishing, done := context.WithCancel(ctx)
	var all errgroup.Group
	for range n {
		all.Go(func() (err error) {
			for err == nil && publishing.Err() == nil {
				_, err = p.rig.hosts[0].get(ctx, "/api/queues/"+loadQueue+"/peek")
			}
			return err
		})
	}
	err := p.publish(ctx, loadQueue, 4*largeBacklog, p.maxMessage)
	done()
	return errors.Join(err, all.Wait())
}
