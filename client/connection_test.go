package client_test

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

// connectionLog collects a client's connection events and its log.
type connectionLog struct {
	mu     sync.Mutex
	events []string
	text   strings.Builder
}

func (l *connectionLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *connectionLog) add(e client.ConnectionEvent) {
	l.mu.Lock()
	defer l.mu.Unlock()
	what := "closed"
	if e.Connected {
		what = "connected"
	} else if e.Cause != nil {
		what = "lost"
	}
	l.events = append(l.events, fmt.Sprintf("%s %s %d %s", e.Queue, e.Host, e.Exchange, what))
}

// expect waits for what follows in the next seconds, and wants one such event each for the Monitor and
// the Exchange. It returns what was logged meanwhile.
func (l *connectionLog) expect(t *testing.T, host, what string) (logged string) {
	t.Helper()
	time.Sleep(5 * time.Second)
	l.mu.Lock()
	defer l.mu.Unlock()
	slices.Sort(l.events)
	if want := []string{"q " + host + " 0 " + what, "q " + host + " 1 " + what}; !slices.Equal(l.events, want) {
		t.Errorf("got the events %q, want %q", l.events, want)
	}
	logged, l.events = l.text.String(), nil
	l.text.Reset()
	return logged
}

func TestConnectionsAreReportedAndLogged(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T, *client.Client) (closeIt func()){
		"publisher": func(t *testing.T, c *client.Client) func() {
			w := newWriter(t, c, 1, "k", 16)
			return func() { must(t, w.Close()) }
		},
		"subscriber": func(t *testing.T, c *client.Client) func() {
			s := from(t, c, nil)
			return func() { must(t, s.Close()) }
		},
		"worker": func(t *testing.T, c *client.Client) func() {
			w := startWorker(t, c, client.WorkerConfig{}, shout)
			return func() { w.stopAndWait(t) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			simulateDurableQueue(t, testkit.Options{}, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, _ *client.Client) {
				var log connectionLog
				node := cluster.Node(0)
				closeIt := open(t, connect(t, cluster, func(config *client.Config) {
					config.OnConnection, config.Logger = log.add, slog.New(slog.NewTextHandler(&log, nil))
				}))
				logged := log.expect(t, node.Name(), "connected")
				node.Kill()
				warning := `level=WARN msg="lost a connection" queue=q host=` + node.Name() + " exchange=1 cause="
				if got := log.expect(t, node.Name(), "lost"); !strings.Contains(got, warning) {
					t.Errorf("the log has %q, want %q", got, warning)
				}
				node.Start()
				logged += log.expect(t, node.Name(), "connected")
				closeIt()
				logged += log.expect(t, node.Name(), "closed")
				if logged != "" {
					t.Errorf("without a fault, the log has %q", logged)
				}
			})
		})
	}
}

// It is not parallel, since it replaces the process's logger.
func TestAClientWithoutALoggerIsSilent(t *testing.T) {
	var log connectionLog
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug})))
	simulateQueue(t, testkit.Options{}, func(t *testing.T, cluster *testkit.Cluster, _ *client.Client) {
		from(t, connect(t, cluster, func(config *client.Config) { config.OnConnection = log.add }), nil)
		logged := log.expect(t, cluster.Node(0).Name(), "connected")
		cluster.Node(0).Kill()
		logged += log.expect(t, cluster.Node(0).Name(), "lost")
		if logged != "" {
			t.Errorf("the default logger got %q", logged)
		}
	})
}
