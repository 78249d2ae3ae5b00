package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	idleTarget = 32 // kB of RSS for each connection
	inTheClear = false
	overTLS    = true
)

// crowd opens n connections, each of which carries a message.
type crowd func(ctx context.Context, s stage, n int) error

// idle measures what a crowd costs once it is quiet. Only without TLS is there a target.
func idle(open crowd, secured bool) func(context.Context, *rig, int) (figures, error) {
	return func(ctx context.Context, r *rig, n int) (figures, error) {
		target := float64(idleTarget)
		if secured {
			if err := r.secure(); err != nil {
				return nil, err
			}
			target = 0
		}
		s, err := newStage(ctx, r)
		if err != nil {
			return nil, err
		}
		before, err := s.host.usage(ctx)
		if err != nil {
			return nil, err
		}
		if err := open(ctx, s, n); err != nil {
			return nil, err
		}
		spent, err := s.host.cpu(ctx)
		if err = errors.Join(err, pause(ctx, 2*time.Second)); err != nil { // the last reports settle
			return nil, err
		}
		cpu, cpuErr := s.host.cpuPercent(ctx, 4*time.Second)
		after, err := s.host.usage(ctx)
		if added := after.connections - before.connections; err == nil && added < float64(n) {
			err = fmt.Errorf("only %v of the connections are open", added)
		}
		each := func(total float64) float64 { return total / float64(n) }
		return figures{
			{name: "RSS", value: each(after.rss-before.rss) / 1e3, unit: "kB each", limit: target, perUnit: true},
			{name: "live heap", value: each(after.heap-before.heap) / 1e3, unit: "kB each"},
			{name: "stacks", value: each(after.stacks-before.stacks) / 1e3, unit: "kB each"},
			{name: "goroutines", value: each(after.goroutines - before.goroutines), unit: "each"},
			{name: "CPU to connect and carry one", value: each(float64(spent.Microseconds())), unit: "µs each", perUnit: true},
			{name: "CPU when idle", value: cpu, unit: "% of a core"},
		}, errors.Join(err, cpuErr)
	}
}

func plainSubs(ctx context.Context, s stage, n int) error { return s.subs(ctx, s.exchange.Back, "", n) }

func gatewaySubs(ctx context.Context, s stage, n int) error {
	return s.subs(ctx, s.host.addr(gatewayPort), stageQueue+"/", n)
}

func plainPushes(ctx context.Context, s stage, n int) error {
	return s.pushes(ctx, s.exchange.Front, "", n)
}

func gatewayPushes(ctx context.Context, s stage, n int) error {
	return s.pushes(ctx, s.host.addr(gatewayPort), stageQueue+"/", n)
}

// keyOf returns a key that is no other's prefix.
func keyOf(i int) string { return fmt.Sprintf("%d.", i) }

// subs opens SUB sockets with a key each. Root is what comes before a key at this port.
func (s stage) subs(ctx context.Context, addr, root string, n int) (err error) {
	sockets := make([]*zmtp.Conn, n)
	for i := range sockets {
		if sockets[i], err = s.socket(ctx, addr, zmtp.Sub); err != nil {
			return err
		}
		if err := subscribe(sockets[i], root+keyOf(i)); err != nil {
			return err
		}
	}
	for i, c := range sockets {
		if err := awaitAttached(ctx, c, s.pub, keyOf(i)); err != nil {
			return err
		}
	}
	return nil
}

func (s stage) pushes(ctx context.Context, addr, root string, n int) error {
	sub, err := s.client.Subscribe(ctx, stageQueue)
	if err != nil {
		return err
	}
	for i := range n {
		c, err := s.socket(ctx, addr, zmtp.Push)
		if err != nil {
			return err
		}
		if err := c.Send([]byte(root+keyOf(i)), numbered(i, 128)); err != nil {
			return err
		}
		if err := expectOne(ctx, sub, i); err != nil {
			return err
		}
	}
	return nil
}

// goSubscribers opens half as many subscribers, since each is connected to the Monitor too.
func goSubscribers(ctx context.Context, s stage, n int) error {
	for i := range (n + 1) / 2 {
		sub, err := s.client.Subscribe(ctx, stageQueue, keyOf(i))
		if err != nil {
			return err
		}
		if err := s.pub.Publish(ctx, []byte(keyOf(i)), numbered(i, 128)); err != nil {
			return err
		}
		if err := expectOne(ctx, sub, i); err != nil {
			return err
		}
	}
	return nil
}

func expectOne(ctx context.Context, sub *client.Subscriber, n int) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return expectNumbers(n, n+1, func() ([]byte, error) { return next(ctx, sub) })
}
