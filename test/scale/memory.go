package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/message/framing"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// memorySetting describes the cluster of a case that tries --max-memory.
type memorySetting struct {
	maxMemory, maxMessage int
	hostCount             int
	secure                bool
	// hold is how long the load stays on once it is in place.
	hold time.Duration
}

var (
	oneHost    = memorySetting{maxMemory: 1024 * mebibyte, maxMessage: 16 * mebibyte, hostCount: 1, hold: 5 * time.Second}
	threeHosts = memorySetting{maxMemory: 1024 * mebibyte, maxMessage: 16 * mebibyte, hostCount: 3, hold: 5 * time.Second}
	withTLS    = memorySetting{maxMemory: 1024 * mebibyte, maxMessage: 16 * mebibyte, hostCount: 1, hold: 5 * time.Second, secure: true}
)

// memoryRig is a rig whose cluster has a memorySetting.
type memoryRig struct {
	*rig
	memorySetting
}

// A load puts n of something on a cluster, and returns when they are in place or done.
type load func(r memoryRig, n int)

// under returns the case that measures each host's peak RSS under a load. Well-behaved clients publish
// and receive small messages throughout, and one of the largest size at the end.
func (setting memorySetting) under(apply load) func(*rig, int) {
	return func(base *rig, n int) {
		r := memoryRig{base, setting}
		r.start(r.hostCount, r.secure, func(o *settings.Options) { o.MaxMemory, o.MaxMessage = int64(r.maxMemory), int64(r.maxMessage) })
		var slowestBurst, largest time.Duration
		defer func() { // The peak often explains a failure.
			r.reportPeaks()
			r.report(
				figure{name: "slowest burst of small messages", value: slowestBurst.Seconds(), unit: "s"},
				figure{name: "a message of the largest size", value: largest.Seconds(), unit: "s"})
		}()
		steady := r.startSteadyLoads(bsonproto.Storage{})
		apply(r, n)
		r.sleep(r.hold)
		largest = r.timeLargestMessage()
		for _, l := range steady {
			l.stop()
			slowestBurst = max(slowestBurst, l.slowestBurst)
		}
	}
}

// reportPeaks reports the peak of the host that needed the most memory, and the evictions of all.
func (r memoryRig) reportPeaks() {
	var peak, evictions float64
	for _, host := range r.hosts {
		peak = max(peak, float64(host.Process().PeakRSS()))
		evictions += r.metrics(host)["roq_memory_evictions_total"]
	}
	r.report(
		figure{name: "peak RSS", value: peak / mebibyte, unit: "MiB", limit: float64(r.maxMemory) / mebibyte},
		figure{name: "disconnected to free memory", value: evictions, unit: "peers"})
}

// timeLargestMessage returns how long one of the largest messages takes through a durable queue, to
// a Go subscriber and to a socket at the gateway.
func (r memoryRig) timeLargestMessage() time.Duration {
	const queue = "largest"
	began := time.Now()
	r.fill(queue, 1, r.maxMessage)
	r.expectAtSubscriber(r.subscriberFrom(queue, client.FromStart), 0, 1)
	r.expectReplay(r.dealer("REPLAY", queue+"/", "start"), 1)
	return time.Since(began)
}

const (
	loadQueue = "load"
	// A backlog has largeBacklog messages of the largest size, or as many bytes as two of those in
	// messages of backlogPayload bytes.
	largeBacklog, backlogPayload = 12, 1000
)

func (r memoryRig) create(queue string, durable bool) {
	config := client.QueueConfig{Name: queue, NoPlainPorts: queue != loadQueue}
	if durable {
		config.Storage = &bsonproto.Storage{Replicas: r.hostCount}
	}
	r.createQueue(config)
}

// fill creates a durable queue that holds count numbered messages.
func (r memoryRig) fill(queue string, count, size int) {
	r.create(queue, true)
	r.publish(queue, 0, count, size)
}

// dealer opens a socket at the gateway, and sends a request.
func (r memoryRig) dealer(command, topic, argument string) *zmtp.Conn {
	c := r.socket(r.host.GatewayAddr(), zmtp.Dealer)
	r.Must(c.Send([]byte(command), []byte(topic), []byte(argument)))
	return c
}

// expectReplay reads count numbered messages from a socket that has sent REPLAY.
func (r memoryRig) expectReplay(c *zmtp.Conn, count int) {
	c.SetReadDeadline(time.Now().Add(timeout))
	r.expectNumbers(0, count, func() ([]byte, error) {
		switch frames, err := c.Receive(2 * r.maxMessage); {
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
}

// stalledReplays are REPLAY sockets that never read, beside one that must get everything.
func stalledReplays(large bool) load {
	return func(r memoryRig, n int) {
		count, size := 2*r.maxMessage/backlogPayload, backlogPayload
		if large {
			count, size = largeBacklog, r.maxMessage
		}
		r.fill(loadQueue, count, size)
		for range n {
			r.dealer("REPLAY", loadQueue+"/", "start")
		}
		r.expectReplay(r.dealer("REPLAY", loadQueue+"/", "start"), count)
	}
}

// stalledSubscribers are Go subscribers that never read, beside one that must get everything.
func stalledSubscribers(r memoryRig, n int) {
	r.fill(loadQueue, largeBacklog, r.maxMessage)
	for range n {
		r.subscriberFrom(loadQueue, client.FromStart)
	}
	r.expectAtSubscriber(r.subscriberFrom(loadQueue, client.FromStart), 0, largeBacklog)
}

// stalledSubs are SUB sockets that never read, on a plain port and at the gateway by turns.
func stalledSubs(r memoryRig, n int) {
	r.create(loadQueue, true)
	pub, routes := r.publisher(loadQueue), []route{r.viaPlainPorts(loadQueue), r.viaGateway(loadQueue)}
	for i := range n {
		r.attachedSocket(routes[i%2], pub)
	}
	r.publish(loadQueue, 0, largeBacklog, r.maxMessage)
}

// publishers each have one of the largest messages confirmed at the same moment, spread over queues.
func publishers(durable bool, queues int) load {
	return func(r memoryRig, n int) {
		var pubs []*client.Publisher
		for i := range n {
			queue := loadQueue + strconv.Itoa(i%queues)
			if i < queues {
				r.create(queue, durable)
			}
			pub, err := r.client.PublisherWith(r.Context(), client.PublisherConfig{Queue: queue, DeliveryTimeout: timeout})
			r.Must(err)
			pubs = append(pubs, pub)
		}
		var all errgroup.Group
		payload := numbered(0, r.maxMessage)
		for _, pub := range pubs {
			all.Go(func() error { return errors.Join(pub.Publish(r.Context(), []byte("k"), payload), pub.Close()) })
		}
		r.Must(all.Wait())
	}
}

// pushes each send one of the largest messages, and all must be stored. Half go to a plain port,
// and the others through the gateway, each to a queue of its own.
func pushes(r memoryRig, n int) {
	r.create(loadQueue, true)
	plain, payload := r.viaPlainPorts(loadQueue), numbered(0, r.maxMessage)
	sockets, topics := make([]*zmtp.Conn, n), make([]string, n)
	for i := range n {
		queue, addr := loadQueue, plain.front
		if i%2 == 1 {
			queue, addr = loadQueue+strconv.Itoa(i), r.host.GatewayAddr()
			r.create(queue, true)
		}
		sockets[i], topics[i] = r.socket(addr, zmtp.Push), queue+"/k"
	}
	for i, c := range sockets {
		head := framing.AppendHeader(framing.AppendFrame(nil, []byte(topics[i]), true), len(payload), false)
		r.Must(c.WriteShared(head, payload))
	}
	r.await("all is stored", func(context.Context) error {
		if stored := int(r.metrics(r.host)["roq_stored_bytes"]) / r.maxMessage; stored < n+16*mebibyte/r.maxMessage {
			return fmt.Errorf("it holds about %d messages", stored)
		}
		return nil
	})
}

func group(i int) client.GroupConfig {
	return client.GroupConfig{Queue: loadQueue, Name: "g" + strconv.Itoa(i)}
}

// idleGroups have a backlog and no workers, except for one group, whose worker must get everything.
func idleGroups(r memoryRig, n int) {
	r.fill(loadQueue, largeBacklog, r.maxMessage)
	for i := range n {
		r.Must(r.client.CreateGroup(r.Context(), group(i)))
	}
	r.expectJobs(client.WorkerConfig{GroupConfig: group(0)}, largeBacklog)
}

// stalledWorkers are WORK sockets that never read, each with a group of its own, beside a worker
// that must get everything.
func stalledWorkers(r memoryRig, n int) {
	idleGroups(r, n+2)
	for i := range n {
		r.dealer("WORK", loadQueue+"/"+group(i+2).Name, "100")
	}
	r.expectJobs(client.WorkerConfig{GroupConfig: group(1)}, largeBacklog)
}

// peeks look at a queue over HTTP, again and again, while large messages pass.
func peeks(r memoryRig, n int) {
	r.create(loadQueue, false)
	publishing, done := context.WithCancel(r.Context())
	for range n {
		wait := r.Go(func() {
			for publishing.Err() == nil {
				r.get(r.host, "/api/queues/"+loadQueue+"/peek")
			}
		})
		defer wait()
	}
	defer done()
	r.publish(loadQueue, 0, 4*largeBacklog, r.maxMessage)
}
