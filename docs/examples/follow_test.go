package examples_test

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

// pair is publish.py and subscribe.py on a cluster of two hosts. The queue starts on the first.
type pair struct {
	*testkit.Cluster
	t                     *testing.T
	publisher, subscriber *testkit.Process
	input                 io.WriteCloser
	sent                  int
}

func startPair(t *testing.T) *pair {
	t.Helper()
	p := &pair{t: t, Cluster: testkit.Start(t, testkit.Options{Hosts: 2, SeparateGCM: true, Processes: true})}
	must(t, p.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "q", Host: p.Node(0).Name()}))
	p.subscriber = testkit.Spawn(t, python(t, "subscribe.py", p.GCM(), "q"))
	awaitSubscribers(t, p.Client(), 1)
	cmd := python(t, "publish.py", p.GCM(), "q", "k")
	input, err := cmd.StdinPipe()
	must(t, err)
	p.input, p.publisher = input, testkit.Spawn(t, cmd)
	p.awaitFlow()
	return p
}

// publishUntil keeps numbered messages coming while it waits.
func (p *pair) publishUntil(what string, cond func() bool) {
	p.t.Helper()
	testkit.Eventually(p.t, what, func() bool {
		for range 10 {
			p.sent++
			_, err := fmt.Fprintln(p.input, p.sent)
			must(p.t, err)
		}
		return cond()
	})
}

// received counts the arrivals of each number.
func (p *pair) received() map[int]int {
	counts := map[int]int{}
	for line := range strings.Lines(p.subscriber.Stdout()) {
		var number int
		if _, err := fmt.Sscanf(line, "k %d\n", &number); err == nil && strings.HasSuffix(line, "\n") {
			counts[number]++
		}
	}
	return counts
}

// awaitFlow waits for a message that is not yet published.
func (p *pair) awaitFlow() {
	p.t.Helper()
	mark := p.sent
	p.publishUntil("messages flow", func() bool {
		for number := range p.received() {
			if number > mark {
				return true
			}
		}
		return false
	})
}

// awaitOnlyExchange waits until the queue's only Exchange is on that host.
func (p *pair) awaitOnlyExchange(host *testkit.Node) {
	p.t.Helper()
	p.publishUntil("the only Exchange is on "+host.Name(), func() bool {
		q, err := p.Client().Queue(p.t.Context(), "q")
		must(p.t, err)
		return len(q.Exchanges) == 1 && q.Exchanges[0].Host == host.Name() && q.Exchanges[0].State == client.ExchangeRunning
	})
}

// relocate replaces the first Exchange with one on the second host. The Monitor stays.
func (p *pair) relocate() {
	p.t.Helper()
	must(p.t, p.Client().AddExchange(p.t.Context(), "q", p.Node(1).Name()))
	removed := make(chan error, 1)
	go func() { removed <- p.Client().RemoveExchange(p.t.Context(), "q", 1) }()
	p.awaitOnlyExchange(p.Node(1))
	must(p.t, <-removed)
	p.awaitFlow()
}

// expectAllFrom ends the publisher. No message may have come twice, nor any from first on be missing.
func (p *pair) expectAllFrom(first int) {
	p.t.Helper()
	p.awaitFlow()
	must(p.t, p.input.Close())
	wantOutput(p.t, p.publisher, "")
	awaitOutput(p.t, p.subscriber, fmt.Sprintf("k %d\n", p.sent))
	counts := p.received()
	for number := 1; number <= p.sent; number++ {
		if counts[number] > 1 || counts[number] == 0 && number >= first {
			p.t.Fatalf("message %d of %d arrived %d times", number, p.sent, counts[number])
		}
	}
	p.t.Logf("%d of %d messages arrived", len(counts), p.sent)
}

// survive makes a host fail, and expects every message from when they flow through the other.
func (p *pair) survive(fail func(), survivor *testkit.Node) {
	p.t.Helper()
	failed := time.Now()
	fail()
	p.awaitOnlyExchange(survivor)
	p.awaitFlow()
	p.t.Logf("messages flowed again after %v", time.Since(failed))
	p.expectAllFrom(p.sent + 1)
}

func TestPythonLosesNothingInARelocationOrADrain(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	p.relocate()
	drained := make(chan error, 1)
	go func() { drained <- p.Client().DrainHost(t.Context(), p.Node(1).Name()) }()
	p.awaitOnlyExchange(p.Node(0))
	must(t, <-drained)
	p.expectAllFrom(1)
}

func TestPythonSurvivesTheLossOfItsExchange(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	p.relocate()
	p.survive(p.Node(1).Kill, p.Node(0))
}

func TestPythonSurvivesAFrozenMonitorAndExchange(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	p.survive(p.Node(0).Freeze, p.Node(1))
}
