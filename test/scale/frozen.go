package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	frozenLimitMiB = 256
	// frozenMessages fill every buffer several times over.
	frozenMessages, frozenPayload = 128 << 10, 4 << 10
	mebibyte                      = 1 << 20
)

// frozen floods a queue that has n subscribers which read nothing, and two that must get everything.
func frozen(ctx context.Context, r *rig, n int) (figures, error) {
	s, err := newStage(ctx, r, fmt.Sprintf("--max-pending-total=%dMiB", frozenLimitMiB))
	if err != nil {
		return nil, err
	}
	for i := range n {
		if err := s.freezeOne(ctx, i); err != nil {
			return nil, err
		}
	}
	before, err := s.host.usage(ctx)
	if err != nil {
		return nil, err
	}
	var pending, rss float64
	watching, stopWatching := context.WithCancel(ctx)
	var watcher errgroup.Group
	watcher.Go(func() error {
		for last := false; !last; {
			last = pause(watching, 50*time.Millisecond) != nil
			m, err := s.host.metrics(ctx)
			if err != nil {
				return err
			}
			pending, rss = max(pending, m["roq_buffered_bytes"]), max(rss, m["process_resident_memory_bytes"])
		}
		return nil
	})
	began := time.Now()
	err = s.flood(ctx)
	took := time.Since(began)
	stopWatching()
	if err = errors.Join(err, watcher.Wait()); err == nil && pending < frozenLimitMiB*mebibyte/2 {
		err = errors.New("the buffers did not fill, so the limit was not tried")
	}
	return figures{
		{name: "most bytes pending", value: pending / mebibyte, unit: "MiB", limit: frozenLimitMiB},
		// The Go runtime lets garbage grow in proportion to what is live.
		{name: "most growth of RSS", value: (rss - before.rss) / mebibyte, unit: "MiB", limit: 2 * frozenLimitMiB},
		{name: "pending for each", value: pending / mebibyte / float64(n), unit: "MiB"},
		{name: "rate to each healthy subscriber", value: frozenMessages * frozenPayload / mebibyte / took.Seconds(), unit: "MiB/s"},
	}, err
}

// freezeOne attaches a subscriber of one of the three kinds, and never reads it again.
func (s stage) freezeOne(ctx context.Context, i int) (err error) {
	switch i % 3 {
	case 0:
		_, err = s.attachedSocket(ctx, s.exchange.Back, "")
	case 1:
		_, err = s.attachedSocket(ctx, s.host.addr(gatewayPort), stageQueue+"/")
	default:
		_, err = s.client.Subscribe(ctx, stageQueue, "k")
	}
	return err
}

func (s stage) attachedSocket(ctx context.Context, addr, topic string) (*zmtp.Conn, error) {
	c, err := s.socket(ctx, addr, zmtp.Sub)
	if err != nil {
		return nil, err
	}
	return c, errors.Join(subscribe(c, topic), awaitAttached(ctx, c, s.pub, "probe"))
}

// flood publishes, and checks what a Go subscriber and a socket at the gateway get.
func (s stage) flood(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	socket, err := s.attachedSocket(ctx, s.host.addr(gatewayPort), stageQueue+"/")
	if err != nil {
		return err
	}
	sub, err := s.client.Subscribe(ctx, stageQueue)
	if err != nil {
		return err
	}
	all, ctx := errgroup.WithContext(ctx)
	all.Go(func() error {
		return expectNumbers(0, frozenMessages, func() ([]byte, error) { return next(ctx, sub) })
	})
	all.Go(func() error {
		return socket.Within(ctx, func() error {
			return expectNumbers(0, frozenMessages, func() ([]byte, error) { return receive(socket, patience) })
		})
	})
	all.Go(func() error {
		for i := range frozenMessages {
			if err := s.pub.Publish(ctx, []byte("k"), numbered(i, frozenPayload)); err != nil {
				return err
			}
		}
		return s.pub.Flush(ctx)
	})
	return all.Wait()
}
