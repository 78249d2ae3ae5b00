package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// maxMessage is more than any SUB socket is sent.
	maxMessage = 1 << 20
	// smallMessage is the size of a payload where the size does not matter.
	smallMessage = 128
	// probe is the payload with which a publisher finds out that a SUB socket is attached.
	probe = "probe"
)

// numbered returns a payload that holds n.
func numbered(n, size int) []byte {
	payload := make([]byte, size)
	binary.BigEndian.PutUint64(payload, uint64(n))
	return payload
}

// numberOf returns the number in a payload that numbered has made, or -1.
func numberOf(payload []byte) int {
	if len(payload) < 8 {
		return -1
	}
	return int(binary.BigEndian.Uint64(payload))
}

// publishNumbers publishes the messages from first up to end, and waits for their confirms.
func (r *rig) publishNumbers(pub *client.Publisher, key string, first, end, size int) {
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	keyBytes, payload := []byte(key), make([]byte, size)
	for i := first; i < end; i++ {
		binary.BigEndian.PutUint64(payload, uint64(i))
		r.Must(pub.Publish(ctx, keyBytes, payload))
	}
	r.Must(pub.Flush(ctx))
}

// publish is publishNumbers with a publisher of its own.
func (r *rig) publish(queue string, first, end, size int) {
	pub := r.publisher(queue)
	r.publishNumbers(pub, "k", first, end, size)
	r.Must(pub.Close())
}

// expectNumbers reads the messages from first up to end, in order. It skips probes.
func (r *rig) expectNumbers(first, end int, read func() ([]byte, error)) {
	for want := first; want < end; {
		switch payload, err := read(); {
		case err != nil:
			r.Fatalf("waiting for message %d: %w", want, err)
		case string(payload) == probe:
		case numberOf(payload) != want:
			r.Fatalf("message %d came in place of %d", numberOf(payload), want)
		default:
			want++
		}
	}
}

// expectAtSubscriber is expectNumbers for a Go subscriber. A gap fails it.
func (r *rig) expectAtSubscriber(sub *client.Subscriber, first, end int) {
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	r.expectNumbers(first, end, func() ([]byte, error) {
		for m, err := range sub.Messages(ctx) {
			return m.Payload, err
		}
		return nil, fmt.Errorf("no message came: %w", context.Cause(ctx))
	})
}

// expectAtSocket is expectNumbers for a SUB socket.
func (r *rig) expectAtSocket(c *zmtp.Conn, first, end int) {
	c.SetReadDeadline(time.Now().Add(timeout))
	r.expectNumbers(first, end, func() ([]byte, error) { return receive(c) })
}

// expectJobs runs a worker until it has had count different numbers. A job may come twice.
func (r *rig) expectJobs(config client.WorkerConfig, count int) {
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	var mu sync.Mutex
	done := map[int]bool{}
	r.Must(r.client.Work(ctx, config, func(_ context.Context, job *client.Job) ([]byte, error) {
		mu.Lock()
		defer mu.Unlock()
		done[numberOf(job.Payload)] = true
		if len(done) == count {
			cancel()
		}
		return nil, nil
	}))
	if len(done) != count {
		r.Fatalf("a worker got %d of %d jobs", len(done), count)
	}
}

// dial opens a ZeroMQ socket, which is closed when the rig's scope ends or fails.
func (r *rig) dial(as *client.Credentials, addr string, kind zmtp.SocketType) (*zmtp.Conn, error) {
	c, err := wire.Dialer{Credentials: (*auth.Credentials)(as)}.Dial(r.Context(), addr, kind)
	if err == nil {
		context.AfterFunc(r.Context(), func() { c.Close() })
	}
	return c, err
}

// socket opens a ZeroMQ socket as the admin.
func (r *rig) socket(addr string, kind zmtp.SocketType) *zmtp.Conn {
	c, err := r.dial(r.cluster.ClientConfig().Credentials, addr, kind)
	r.Must(err)
	return c
}

func (r *rig) subscribe(c *zmtp.Conn, topic string) { r.Must(c.Send([]byte("\x01" + topic))) }

// receive returns the payload of a SUB socket's next message. That is its last frame, unless a time follows.
func receive(c *zmtp.Conn) ([]byte, error) {
	frames, err := c.Receive(maxMessage)
	if err != nil {
		return nil, err
	}
	return frames[min(len(frames)-1, 2)], nil
}

// awaitAttached publishes probes until the socket gets one, since ZeroMQ confirms no subscription.
func (r *rig) awaitAttached(c *zmtp.Conn, pub *client.Publisher, key string) {
	r.await("a SUB socket is attached", func(ctx context.Context) error {
		if err := pub.Publish(ctx, []byte(key), []byte(probe)); err != nil {
			return err
		}
		c.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
		_, err := receive(c)
		return err
	})
}

// A route is how sockets reach a queue.
type route struct {
	front, back string
	// topicPrefix comes before each key.
	topicPrefix string
}

func (r *rig) viaPlainPorts(queue string) route {
	var q bsonproto.Queue
	r.await("the queue is described", func(ctx context.Context) (err error) {
		q, err = r.client.Queue(ctx, queue)
		return err
	})
	return route{front: q.Exchanges[0].Front, back: q.Exchanges[0].Back}
}

func (r *rig) viaGateway(queue string) route {
	return route{r.host.GatewayAddr(), r.host.GatewayAddr(), queue + "/"}
}

// attachedSocket returns a SUB socket that gets all that pub publishes from now on.
func (r *rig) attachedSocket(via route, pub *client.Publisher) *zmtp.Conn {
	c := r.socket(via.back, zmtp.Sub)
	r.subscribe(c, via.topicPrefix)
	r.awaitAttached(c, pub, "probe")
	return c
}

// A steadyLoad is a well-behaved publisher and subscriber, which run beside what a case measures.
type steadyLoad struct {
	queue string
	// stop ends the load. Only then may the fields below be read.
	stop         func()
	sent         int
	slowestBurst time.Duration
}

// startSteadyLoad sends bursts of messages through a new queue, and checks that each arrives once and in order.
func (r *rig) startSteadyLoad(queue string, storage *bsonproto.Storage) *steadyLoad {
	const burst, interval = 100, 100 * time.Millisecond
	r.createQueue(client.QueueConfig{Name: queue, Storage: storage})
	pub := r.publisher(queue)
	if storage != nil {
		// A log keeps its newest entries in memory. If that cache were still filling, it would look like a leak.
		r.publishNumbers(pub, "k", 0, 16*mebibyte/smallMessage, smallMessage)
	}
	sub, l := r.subscriber(queue), &steadyLoad{queue: queue}
	l.stop = r.Background(func(ctx context.Context) {
		for stopped := false; !stopped; stopped = clock.Sleep(ctx, interval) != nil {
			began := time.Now()
			r.publishNumbers(pub, "k", l.sent, l.sent+burst, smallMessage)
			r.expectAtSubscriber(sub, l.sent, l.sent+burst)
			l.sent, l.slowestBurst = l.sent+burst, max(l.slowestBurst, time.Since(began))
		}
	})
	return l
}

// startSteadyLoads starts one load on a transient queue, and one on a durable queue.
func (r *rig) startSteadyLoads(storage bsonproto.Storage) []*steadyLoad {
	return []*steadyLoad{r.startSteadyLoad("steady-transient", nil), r.startSteadyLoad("steady-durable", &storage)}
}
