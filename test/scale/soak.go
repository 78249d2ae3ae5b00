package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/message/framing"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	soakHosts = 3
	// A soak is sampled each minute, and a short one often enough to have leastSamples.
	leastSamples = 8
	// restBetween keeps the churn modest.
	restBetween = 400 * time.Millisecond
)

// soak churns a secured cluster, under a steady load, and checks that the hosts do not grow.
func soak(r *rig, seconds int) {
	r.start(soakHosts, overTLS, func(o *settings.Options) { o.StatPeriod = 5 * time.Second })
	steady := r.startSteadyLoads(bsonproto.Storage{MaxBytes: 16 * mebibyte})
	samples := r.churnAndSample(time.Duration(seconds) * time.Second)
	for _, l := range steady {
		l.stop()
		fmt.Printf("%s delivered all of %d messages, in order\n", l.queue, l.sent)
	}
	var spent time.Duration
	for _, host := range r.hosts {
		spent += host.Process().CPUTime()
	}
	r.report(growth(samples)...)
	r.report(figure{name: "CPU of all hosts", value: 100 * spent.Seconds() / float64(seconds), unit: "% of a core"})
}

// churnAndSample samples only between two rounds of churn, when the cluster has the same queues and
// clients each time.
func (r *rig) churnAndSample(span time.Duration) (samples []usage) {
	count := max(leastSamples, int(span/time.Minute))
	fmt.Printf("%8s %7s %11s %12s %10s %8s\n", "time", "rounds", "goroutines", "descriptors", "heap, MB", "RSS, MB")
	for began, rounds := time.Now(), 0; len(samples) < count; {
		r.churn(rounds)
		rounds++
		r.sleep(restBetween)
		if time.Since(began) < span*time.Duration(len(samples)+1)/time.Duration(count) {
			continue
		}
		u := r.leastUsage()
		samples = append(samples, u)
		fmt.Printf("%8v %7d %11.0f %12.0f %10.2f %8.1f\n", time.Since(began).Round(time.Second), rounds, u.goroutines, u.descriptors, u.heap/1e6, u.rss/1e6)
	}
	return samples
}

// leastUsage returns the least of three readings: what is about to be freed is gone in one of them,
// and a leak is in all. It sums over the hosts, since work moves among them.
func (r *rig) leastUsage() usage {
	read := func() usage {
		r.sleep(time.Second)
		return r.usage(r.hosts...)
	}
	a, b, c := read(), read(), read()
	return usage{
		rss: min(a.rss, b.rss, c.rss), heap: min(a.heap, b.heap, c.heap),
		goroutines: min(a.goroutines, b.goroutines, c.goroutines), descriptors: min(a.descriptors, b.descriptors, c.descriptors),
	}
}

// growth compares the median of the last quarter of the samples with that of the second. The first is
// the warm-up. One goroutine or descriptor lost in each round would exceed the limits within a minute.
func growth(samples []usage) figures {
	quarter := len(samples) / 4
	of := func(read func(usage) float64) float64 {
		median := func(part []usage) float64 {
			var values []float64
			for _, u := range part {
				values = append(values, read(u))
			}
			return medianOf(values)
		}
		return median(samples[len(samples)-quarter:]) - median(samples[quarter:2*quarter])
	}
	return figures{
		{name: "growth in goroutines", value: of(func(u usage) float64 { return u.goroutines }), limit: 15},
		{name: "growth in descriptors", value: of(func(u usage) float64 { return u.descriptors }), limit: 10},
		{name: "growth in live heap", value: of(func(u usage) float64 { return u.heap }) / 1e6, unit: "MB", limit: 2},
	}
}

// roundMessages is how many messages each step of a round carries.
const roundMessages = 50

// A round of churn is a new user on a new queue, of which nothing may be left afterwards. Its rig has
// a scope of its own, the user's client, and the host that the round uses.
type round struct {
	*rig
	admin   *client.Client
	name    string // of both the queue and the user
	durable bool
	// abrupt has the queue and the user removed under the clients, and not after they have left.
	abrupt bool

	user    *client.Credentials
	pub     *client.Publisher
	sockets []*zmtp.Conn
}

// churn runs one round. Twelve in a row have every mix of host, kind of queue and way of leaving.
func (r *rig) churn(number int) {
	ctx, cancel := context.WithTimeout(r.Context(), 2*timeout)
	defer cancel()
	var current string
	err := testkit.Run(ctx, "", func(s *testkit.Scope) {
		c := &round{
			rig:   &rig{Scope: s, cluster: r.cluster, hosts: r.hosts, host: r.hosts[number%len(r.hosts)]},
			admin: r.client, name: fmt.Sprint("churn-", number), durable: number%2 == 1, abrupt: number%4 >= 2,
		}
		for _, step := range []struct {
			name string
			run  func()
		}{
			{"setting up", c.setUp}, {"plain sockets", c.usePlainPorts}, {"the gateway", c.useGateway}, {"working", c.work},
			{"scaling", c.scale}, {"HTTP", c.useHTTP}, {"breaking off", c.breakOff}, {"tearing down", c.tearDown},
		} {
			current = step.name
			step.run()
		}
	})
	if err != nil {
		r.Fatalf("round %d: %s: %w", number, current, err)
	}
}

// retryChange repeats a change that a starved cluster could not make in time. alreadyMade recognises
// the error which shows that an earlier attempt has made it after all.
func (c *round) retryChange(what string, alreadyMade func(error) bool, change func(context.Context) error) {
	again := false
	c.await(what, func(ctx context.Context) error {
		err := change(ctx)
		if err == nil || again && alreadyMade(err) {
			return nil
		}
		if !again {
			fmt.Printf("trying again until %s: %v\n", what, err)
		}
		again = true
		return err
	})
}

func is(target error) func(error) bool { return func(err error) bool { return errors.Is(err, target) } }

func hasReason(reason bsonproto.Reason) func(error) bool {
	return func(err error) bool { return bsonproto.ReasonOf(err) == reason }
}

func (c *round) setUp() {
	config := client.QueueConfig{Name: c.name}
	if c.durable {
		config.Storage = &bsonproto.Storage{}
	}
	c.retryChange("the queue exists", is(client.ErrQueueExists), func(ctx context.Context) error { return c.admin.CreateQueue(ctx, config) })
	c.addUser()
	for _, host := range c.hosts {
		c.open(host.GatewayAddr(), zmtp.Req) // This waits until the host knows the user.
	}
	c.await("the user is connected", func(ctx context.Context) (err error) {
		c.client, err = client.ConnectAs(ctx, c.cluster.GCM(), c.user)
		return err
	})
	c.Cleanup(func() { _ = c.client.Close() }) // It is closed already, or has lost its queue, or the round has failed.
	c.await("the user can publish", func(ctx context.Context) (err error) {
		c.pub, err = c.client.Publisher(ctx, c.name)
		return err
	})
}

func (c *round) addUser() {
	user := c.cluster.NewUser(c, c.name)
	c.user = c.cluster.Credentials(user)
	config := client.UserConfig{Name: c.name, Secret: user.Secret, Rights: bsonproto.Rights{Admin: []string{c.name}}}
	c.retryChange("the user exists", hasReason(bsonproto.ReasonExists), func(ctx context.Context) error { return c.admin.AddUser(ctx, config) })
}

// open returns a socket of the user, which stays open until the round ends.
func (c *round) open(addr string, kind zmtp.SocketType) (socket *zmtp.Conn) {
	c.await("a socket is connected", func(context.Context) (err error) {
		socket, err = c.dial(c.user, addr, kind)
		return err
	})
	c.sockets = append(c.sockets, socket)
	return socket
}

func (c *round) usePlainPorts() { c.pushToSub(c.viaPlainPorts(c.name), "plain") }

func (c *round) useGateway() {
	c.subscribe(c.open(c.host.GatewayAddr(), zmtp.Sub), "$kpi/"+c.name)
	c.pushToSub(c.viaGateway(c.name), "gateway")
}

// pushToSub carries messages from a PUSH socket to a SUB socket.
func (c *round) pushToSub(via route, key string) {
	sub := c.open(via.back, zmtp.Sub)
	c.subscribe(sub, via.topicPrefix+key)
	c.awaitAttached(sub, c.pub, key)
	push := c.open(via.front, zmtp.Push)
	for i := range roundMessages {
		c.Must(push.Send([]byte(via.topicPrefix+key), numbered(i, smallMessage)))
	}
	c.expectAtSocket(sub, 0, roundMessages)
}

func (c *round) work() {
	if c.durable {
		c.publishNumbers(c.pub, "job", 0, roundMessages, smallMessage)
		group := client.GroupConfig{Queue: c.name, Name: "g", Prefixes: []string{"job"}}
		c.expectJobs(client.WorkerConfig{GroupConfig: group, Concurrency: 4}, roundMessages)
	}
}

// scale moves the publisher to a new Exchange, under a subscriber that must miss nothing.
func (c *round) scale() {
	sub, first := c.subscriber(c.name, "scale"), c.pub.Stats().Exchange
	for i, change := range []func(context.Context) error{
		func(ctx context.Context) error { return c.admin.AddExchange(ctx, c.name, "") },
		func(ctx context.Context) error { return c.admin.RemoveExchange(ctx, c.name, first) },
	} {
		c.retryChange("the queue is scaled", hasReason(bsonproto.ReasonInvalid), change)
		c.publishNumbers(c.pub, "scale", i*roundMessages, (i+1)*roundMessages, smallMessage)
	}
	c.expectAtSubscriber(sub, 0, 2*roundMessages)
}

func (c *round) useHTTP() {
	for _, path := range []string{"/", "/metrics", "/api/stats", "/api/queues/" + c.name} {
		c.await(path+" is served", func(ctx context.Context) error { _, err := c.host.Get(ctx, path); return err })
	}
	ctx, cancel := context.WithTimeout(c.Context(), 50*time.Millisecond)
	defer cancel()
	_, _ = c.host.Get(ctx, "/api/queues/"+c.name+"/peek") // This request is meant to be cut short.
}

// breakOff leaves one connection in its handshake, and one in the middle of a message.
func (c *round) breakOff() {
	o := c.host.Options()
	silent, err := c.cluster.Dial(c.Context(), address.Join(o.Listen, o.HostPort))
	c.Must(err)
	defer silent.Close()
	message := framing.AppendMessage(nil, []byte(c.name+"/half"), make([]byte, 64<<10))
	c.Must(c.open(c.host.GatewayAddr(), zmtp.Push).Write(message[:len(message)/2]))
}

func (c *round) tearDown() {
	if !c.abrupt {
		c.Must(c.client.Close())
		for _, socket := range c.sockets {
			socket.Close()
		}
	}
	c.retryChange("the queue is gone", is(client.ErrNoQueue), func(ctx context.Context) error { return c.admin.RemoveQueue(ctx, c.name) })
	c.retryChange("the user is gone", hasReason(bsonproto.ReasonInvalid), func(ctx context.Context) error { return c.admin.RemoveUser(ctx, c.name) })
}
