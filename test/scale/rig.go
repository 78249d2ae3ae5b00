package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/shirou/gopsutil/v4/disk"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/testkit"
)

// timeout bounds every wait. It is long, since other work may starve the machine.
const timeout = 2 * time.Minute

// rig is the cluster of one run of a case, and the figures that the run has found. Like a test, a
// run ends at its first error.
type rig struct {
	*testkit.Scope
	program string
	figures figures
	// gcms is how many hosts run a GCM, if more than the first do.
	gcms int

	cluster *testkit.Cluster
	// host is the first of hosts, and also runs the GCM.
	host   *testkit.Node
	hosts  []*testkit.Node
	client *client.Client
}

// start starts the hosts, with the options that configure sets, and connects to them.
func (r *rig) start(hosts int, secure bool, configure ...func(*settings.Options)) {
	r.cluster = testkit.Start(r, testkit.Options{
		Hosts: hosts, GCMs: r.gcms, Secure: secure, Processes: true, Program: r.program, KillAtEnd: true,
		Configure: func(_ int, o *settings.Options) {
			o.Pprof = true
			for _, change := range configure {
				change(o)
			}
		},
	})
	r.host, r.hosts, r.client = r.cluster.Node(0), r.cluster.Hosts(), r.connect()
}

// needDisk ends the run unless the disk has so many bytes free.
func (r *rig) needDisk(bytes int64) {
	usage, err := disk.Usage(os.TempDir())
	r.Must(err)
	if int64(usage.Free) < bytes {
		r.Fatalf("%s has %d MB free, and this needs %d: set TMPDIR to a larger disk", os.TempDir(), usage.Free/1e6, bytes/1e6)
	}
}

// connect returns a new client of the admin.
func (r *rig) connect() *client.Client {
	c, err := r.cluster.ClientConfig().Connect(r.Context())
	r.Must(err)
	r.Defer(c.Close)
	return c
}

func (r *rig) report(found ...figure) { r.figures = append(r.figures, found...) }

// await calls check until it returns nil.
func (r *rig) await(what string, check func(context.Context) error) {
	r.Must(testkit.Poll(r.Context(), 20*time.Millisecond, timeout, what, check))
}

func (r *rig) sleep(d time.Duration) { r.Must(clock.Sleep(r.Context(), d)) }

// get fetches a page of a host's HTTP port. It works in a failed run too, whose figures are still read.
func (r *rig) get(host *testkit.Node, path string) string {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	page, err := host.Get(ctx, path)
	r.Must(err)
	return page
}

func (r *rig) createQueue(config client.QueueConfig) {
	r.Must(r.client.CreateQueue(r.Context(), config))
}

func (r *rig) publisher(queue string) *client.Publisher {
	pub, err := r.client.Publisher(r.Context(), queue)
	r.Must(err)
	return pub
}

func (r *rig) subscriber(queue string, prefixes ...string) *client.Subscriber {
	return r.subscriberFrom(queue, nil, prefixes...)
}

func (r *rig) subscriberFrom(queue string, from client.Start, prefixes ...string) *client.Subscriber {
	sub, err := r.client.SubscribeWith(r.Context(), client.SubscriberConfig{Queue: queue, From: from, Prefixes: prefixes})
	r.Must(err)
	return sub
}

// awaitCount waits for as long as count keeps changing, until it returns want.
func (r *rig) awaitCount(what string, want int, count func() int) {
	for last := count(); last != want; {
		r.await(what, func(context.Context) error {
			now := count()
			if now == last {
				return fmt.Errorf("there are %d, not %d", now, want)
			}
			last = now
			return nil
		})
	}
}

// awaitVoters returns the queue once it is healthy, and all its replicas vote.
func (r *rig) awaitVoters(queue string) (q client.Queue) {
	r.await("all replicas vote", func(ctx context.Context) (err error) {
		q, err = r.client.Queue(ctx, queue)
		if err != nil {
			return err
		}
		return checkVoters(q)
	})
	return q
}

func checkVoters(q client.Queue) error {
	if q.Health != bsonproto.HealthOK {
		return fmt.Errorf("the queue is %s: %s", q.Health, q.Reason)
	}
	for _, x := range q.Exchanges {
		if len(x.Replicas) != 3 || slices.ContainsFunc(x.Replicas, func(r bsonproto.Replica) bool { return r.State != bsonproto.ReplicaVoting }) {
			return fmt.Errorf("the replicas are %v", x.Replicas)
		}
	}
	return nil
}
