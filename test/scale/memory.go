package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

// pressure is the setting of the loads that try --max-memory.
type pressure struct {
	maxMemory, maxMessage int
	hosts                 int
	secured               bool
	// hold is how long the load stays on once it is in place.
	hold time.Duration
}

var (
	oneHost    = pressure{maxMemory: 1024 * mebibyte, maxMessage: 16 * mebibyte, hosts: 1, hold: 5 * time.Second}
	threeHosts = pressure{maxMemory: 1024 * mebibyte, maxMessage: 16 * mebibyte, hosts: 3, hold: 5 * time.Second}
	withTLS    = pressure{maxMemory: 1024 * mebibyte, maxMessage: 16 * mebibyte, hosts: 1, hold: 5 * time.Second, secured: true}
)

// pressed is a cluster that a load is put on.
type pressed struct {
	*rig
	pressure
	client *client.Client
}

// load puts n of something on a cluster, and returns when they are in place or done.
type load func(ctx context.Context, p pressed, n int) error

// under returns the case that measures each host's peak RSS under a load. Well-behaved clients publish
// and receive small messages throughout, and one of the largest size at the end.
func (setting pressure) under(put load) func(context.Context, *rig, int) (figures, error) {
	return func(ctx context.Context, r *rig, n int) (figures, error) {
		p, err := setting.start(ctx, r)
		if err != nil {
			return nil, err
		}
		pauses := make([]time.Duration, 2)
		over := make(chan struct{})
		var bystanders errgroup.Group
		for i, storage := range []*bsonproto.Storage{nil, {}} {
			s, err := startSteady(ctx, p.client, storage)
			if err != nil {
				close(over)
				return nil, errors.Join(err, bystanders.Wait())
			}
			bystanders.Go(func() (err error) {
				_, pauses[i], err = s.keepOn(ctx, over)
				return err
			})
		}
		var large time.Duration
		if err = errors.Join(put(ctx, p, n), pause(ctx, p.hold)); err == nil {
			large, err = p.carryLargest(ctx)
		}
		close(over)
		err = errors.Join(err, bystanders.Wait())
		found, readErr := p.peaks(ctx)
		return append(found,
			figure{name: "slowest burst of small messages", value: max(pauses[0], pauses[1]).Seconds(), unit: "s"},
			figure{name: "a message of the largest size", value: large.Seconds(), unit: "s"},
		), errors.Join(err, readErr)
	}
}

func (setting pressure) start(ctx context.Context, r *rig) (p pressed, err error) {
	p.rig, p.pressure = r, setting
	if p.secured {
		if err := r.secure(); err != nil {
			return p, err
		}
	}
	for range p.pressure.hosts {
		if _, err := r.start(ctx, fmt.Sprint("--max-memory=", p.maxMemory), fmt.Sprint("--max-message=", p.maxMessage)); err != nil {
			return p, err
		}
	}
	p.client, err = r.connect(ctx)
	return p, err
}

// peaks returns the figures of the host that needed the most memory, and the evictions of all.
func (p pressed) peaks(ctx context.Context) (figures, error) {
	var peak, evictions float64
	for _, host := range p.rig.hosts {
		rss, err := host.peakRSS()
		if err != nil {
			return nil, err
		}
		m, err := host.metrics(ctx)
		if err != nil {
			return nil, err
		}
		peak, evictions = max(peak, rss), evictions+m["roq_memory_evictions_total"]
	}
	return figures{
		{name: "peak RSS", value: peak / mebibyte, unit: "MiB", limit: float64(p.maxMemory) / mebibyte},
		{name: "disconnected to free memory", value: evictions, unit: "peers"},
	}, nil
}

// peakRSS returns the kernel's own high-water mark, which misses no moment. It needs Linux.
func (d *roqd) peakRSS() (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", d.cmd.Process.Pid))
	if err != nil {
		return 0, err
	}
	var kibibytes float64
	_, figure, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(figure, &kibibytes)
	return kibibytes * 1024, err
}

// carryLargest returns how long one of the largest messages takes through a durable queue, to a Go
// subscriber and to a socket at the gateway.
func (p pressed) carryLargest(ctx context.Context) (time.Duration, error) {
	const queue = "largest"
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := p.fill(ctx, queue, 1, p.maxMessage); err != nil {
		return 0, err
	}
	sub, err := p.client.SubscribeWith(ctx, client.SubscriberConfig{Queue: queue, From: client.FromStart})
	if err != nil {
		return 0, err
	}
	if err := expectNumbers(0, 1, func() ([]byte, error) { return next(ctx, sub) }); err != nil {
		return 0, err
	}
	socket, err := p.dealer(ctx, "REPLAY", queue+"/", "start")
	if err != nil {
		return 0, err
	}
	err = p.expectReplay(ctx, socket, 1)
	return time.Since(began), err
}
