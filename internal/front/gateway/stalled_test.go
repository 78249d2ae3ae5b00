package gateway_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// The queue q has a backlog of the largest messages. A crowd that stalls on them asks for several times the memory budget.
const backlog, crowd = 6, 60

// patience is the simulated time in which a healthy client must get the backlog.
const patience = 30 * time.Second

// streamTurns is the least number of turns in which the crowd's streams get memory. They must not each take a lone reader's 3 s.
const streamTurns = 8

// stalledClients each open a connection that is never read. A worker among them takes the given group.
var stalledClients = map[string]func(r rig, group string){
	"frozen Go workers": rig.frozenWorker,
	"WORK":              func(r rig, group string) { r.dial(zmtp.Dealer).send("WORK", "q/"+group, "100") },
	"REPLAY":            func(r rig, _ string) { r.dial(zmtp.Dealer).send("REPLAY", "q/", "start") },
	"SUB":               func(r rig, _ string) { r.dial(zmtp.Sub).subscribe("q/") },
	"fetch":             func(r rig, group string) { r.requestUnread(http.MethodPost, "groups/"+group+"/jobs?wait=1m") },
	"stream":            func(r rig, _ string) { r.requestUnread(http.MethodGet, "stream?from=start") },
}

// healthyClients each read the whole backlog.
var healthyClients = map[string]func(rig){
	"a Go worker": func(r rig) {
		ctx, cancel := context.WithTimeout(r.t.Context(), 2*patience)
		defer cancel()
		r.must(r.Client().Work(ctx, workerOf("healthy"), finishJob))
	},
	"WORK": func(r rig) {
		d := r.work("q/healthy")
		for range backlog {
			d.send("ACK", d.expect("JOB", "*", "q/k", "*", "*")[1])
		}
	},
	"REPLAY": func(r rig) {
		d := r.dial(zmtp.Dealer)
		d.send("REPLAY", "q/", "start")
		d.expect("READY")
		for range backlog {
			d.expect("MSG", "q/k", "*", "*")
		}
	},
}

// frozenConn stops reading in the middle of its first large message.
type frozenConn struct {
	net.Conn
	read int
	thaw <-chan struct{}
}

func (c *frozenConn) Read(b []byte) (int, error) {
	if c.read > memory.Large {
		<-c.thaw
		return 0, net.ErrClosed
	}
	n, err := c.Conn.Read(b)
	c.read += n
	return n, err
}

func (r rig) frozenWorker(group string) {
	r.t.Helper()
	ctx, config := r.t.Context(), r.ClientConfig()
	config.Dial = func(dialing context.Context, addr string) (net.Conn, error) {
		conn, err := r.Dial(dialing, addr)
		if err != nil {
			return nil, err
		}
		return &frozenConn{Conn: conn, thaw: ctx.Done()}, nil
	}
	c, err := config.Connect(ctx)
	r.must(err)
	var working sync.WaitGroup
	working.Go(func() { _ = c.Work(ctx, workerOf(group), finishJob) }) // It cannot end in good order.
	r.t.Cleanup(func() { _ = c.Close(); working.Wait() })
}

func workerOf(group string) client.WorkerConfig {
	return client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: "q", Name: group}, MaxJobs: backlog}
}

func finishJob(context.Context, *client.Job) ([]byte, error) { return nil, nil }

func (r rig) requestUnread(method, route string) {
	r.t.Helper()
	addr := strings.TrimPrefix(r.node.URL(), "http://")
	conn, err := r.Dial(r.t.Context(), addr)
	r.must(err)
	r.t.Cleanup(func() { _ = conn.Close() })
	_, err = fmt.Fprintf(conn, "%s /api/queues/q/%s HTTP/1.1\r\nHost: %s\r\n\r\n", method, route, addr)
	r.must(err)
}

func TestStalledClientsDoNotStarveAHealthyOne(t *testing.T) {
	t.Parallel()
	const size = 2 * maxMessage
	payload := []byte(strings.Repeat("x", size-1024))
	options := testkit.Options{Configure: func(_ int, o *settings.Options) { o.MaxMessage, o.MaxMemory = size, memory.Least(size) }}
	pairs := [][2]string{
		{"WORK", "a Go worker"}, {"stream", "REPLAY"}, {"WORK", "WORK"}, {"REPLAY", "WORK"}, {"SUB", "WORK"}, {"frozen Go workers", "a Go worker"}, {"fetch", "WORK"},
	}
	if testing.Short() { // The race detector is slow with large messages, and two pairs reach both ways to cut a reader off.
		pairs = pairs[:2]
	}
	for _, pair := range pairs {
		stall, readAll := stalledClients[pair[0]], healthyClients[pair[1]]
		t.Run(pair[0]+" beside "+pair[1], func(t *testing.T) {
			testkit.Simulate(t, options, func(t *testing.T, cluster *testkit.Cluster) {
				r := rig{Cluster: cluster, t: t, node: cluster.Node(0)}
				r.durable("q")
				r.group(client.GroupConfig{Name: "healthy"})
				for i := range crowd {
					r.group(client.GroupConfig{Name: "g" + strconv.Itoa(i)})
					stall(r, "g"+strconv.Itoa(i))
				}
				time.Sleep(time.Second) // A SUB socket gets only what is published once it is attached.
				pub, err := r.Client().Publisher(t.Context(), "q")
				r.must(err)
				for range backlog {
					r.must(pub.Publish(t.Context(), []byte("k"), payload))
				}
				r.must(pub.Close())
				began := time.Now()
				readAll(r)
				if took := time.Since(began); took > patience || pair[0] == "stream" && took >= streamTurns*3*time.Second {
					t.Errorf("the healthy client took %v", took)
				}
				if pair[0] == "stream" && (!strings.Contains(r.node.Log(), `msg="closed a connection" port=http`) || r.metric("roq_memory_evictions_total") == 0) {
					t.Error("the HTTP clients that were cut off are not logged, or not counted")
				}
			})
		})
	}
}
