package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/testkit/memnet"
)

// tappedConn passes what is read and written through a function, which may change it, delay it or fail it.
type tappedConn struct {
	net.Conn
	tap    func(data []byte, written bool) error
	closed atomic.Bool
}

func (c *tappedConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	if err == nil {
		err = c.tap(buffer[:n], false)
	}
	if c.closed.Load() { // Closing a socket discards what is unread.
		return 0, net.ErrClosed
	}
	if err != nil {
		return 0, err
	}
	return n, nil
}

func (c *tappedConn) Write(data []byte) (int, error) {
	data = bytes.Clone(data)
	if err := c.tap(data, true); err != nil {
		return 0, err
	}
	return c.Conn.Write(data)
}

func (c *tappedConn) CloseWrite() error {
	return c.Conn.(interface{ CloseWrite() error }).CloseWrite()
}

func (c *tappedConn) Close() error {
	c.closed.Store(true)
	return c.Conn.Close()
}

// connectTapped returns a client that has a new tap on each of its connections.
func connectTapped(t *testing.T, cluster *testkit.Cluster, newTap func() func(data []byte, written bool) error) *client.Client {
	t.Helper()
	return connect(t, cluster, func(config *client.Config) {
		config.Dial = func(ctx context.Context, addr string) (net.Conn, error) {
			conn, err := cluster.Dial(ctx, addr)
			if err != nil {
				return nil, err
			}
			return &tappedConn{Conn: conn, tap: newTap()}, nil
		}
	})
}

func TestAWorkerTakesNoMoreThanItsMaxJobs(t *testing.T) {
	t.Parallel()
	const jobs = 60
	simulateJobs(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		spread(t, c, 2, jobs)
		config := client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: queue, Name: group, MaxAttempts: 1}, Concurrency: 4}
		r, taken := newRuns(jobs), 0
		for _, config.MaxJobs = range []int{1, 1, 3, 4, 5, 40, 6} {
			var ran, ready atomic.Int64
			config.Ready = func() { ready.Add(1) }
			must(t, c.Work(t.Context(), config, func(ctx context.Context, job *client.Job) ([]byte, error) {
				ran.Add(1)
				return r.handle(ctx, job)
			}))
			taken += config.MaxJobs
			if ran.Load() != int64(config.MaxJobs) || r.distinct.Load() != int64(taken) || ready.Load() != 1 {
				t.Fatalf("a worker for %d jobs ran %d, %d in all, and was ready %d times", config.MaxJobs, ran.Load(), r.distinct.Load(), ready.Load())
			}
		}
		config.MaxJobs = -1
		expectError(t, c.Work(t.Context(), config, r.handle), "negative")
	})
}

func TestAJobThatWasNotStartedKeepsItsAttemptAndDoesNotCount(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		submit(t, c, "a")
		var attempts []int
		config := client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: queue, Name: group, MaxAttempts: 1}, MaxJobs: 1}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		must(t, c.Work(ctx, config, func(_ context.Context, job *client.Job) ([]byte, error) {
			attempts = append(attempts, job.Attempt)
			switch len(attempts) {
			case 1:
				return nil, fmt.Errorf("the socket has gone: %w", client.ErrNotStarted)
			case 2:
				job.Nack(client.ErrNotStarted)
			}
			return nil, nil
		}))
		if fmt.Sprint(attempts) != "[1 1 1]" || ctx.Err() != nil {
			t.Errorf("got the attempts %v, and %v", attempts, ctx.Err())
		}
	})
}

func TestAPermanentErrorKillsAJobAtOnce(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		submit(t, c, "a")
		cause := errors.New("no such address")
		expectIs(t, client.Permanent(cause), cause)
		startWorker(t, c, client.WorkerConfig{}, func(context.Context, *client.Job) ([]byte, error) {
			return nil, client.RetryAfter(time.Hour, fmt.Errorf("mail: %w", client.Permanent(cause)))
		})
		awaitJobsDone(t, c, 1)
		if dead, err := c.DeadJobs(t.Context(), queue, group); err != nil || len(dead) != 1 || dead[0].Attempts != 1 || dead[0].Error != "mail: no such address" {
			t.Errorf("got %+v, %v", dead, err)
		}
	})
}

func TestAStoppingWorkerGivesBackAJobOnItsWayUnlessTheLeaderIsOld(t *testing.T) {
	t.Parallel()
	for name, level := range map[string]byte{"this level": 2, "level 1": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			simulateJobs(t, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
				const levelField = "\x10level\x00"
				var w runningWorker
				started := make(chan struct{})
				tapped := connectTapped(t, cluster, func() func([]byte, bool) error {
					return func(data []byte, _ bool) error {
						if _, value, found := bytes.Cut(data, []byte(levelField)); found {
							value[0] = level
						}
						if bytes.Contains(data, []byte("on its way")) {
							<-started
							w.stop()
						}
						return nil
					}
				})
				first, second := newSeen(), newSeen()
				w = startWorker(t, tapped, with(client.GroupConfig{MaxAttempts: 1}), first.ack)
				close(started)
				submit(t, c, "on its way")
				must(t, w.result())
				startWorker(t, c, client.WorkerConfig{}, second.ack)
				awaitJobsDone(t, c, 0)
				map[byte]seen{1: first, 2: second}[level].expect(t, "on its way#1")
				if len(first)+len(second) > 0 {
					t.Error("the job ran twice")
				}
			})
		})
	}
}

func TestAFailedWriteLosesNeitherAnAckNorAnUnreadJob(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		s, release := newSeen(), make(chan struct{})
		var tripped atomic.Bool
		tapped := connectTapped(t, cluster, func() func([]byte, bool) error {
			var broken atomic.Bool
			return func(data []byte, written bool) error {
				if written && broken.Load() {
					return syscall.EPIPE
				}
				if bytes.Contains(data, []byte("unread")) && !tripped.Swap(true) {
					broken.Store(true)
					close(release)
					time.Sleep(100 * time.Millisecond)
					return nil
				}
				if broken.Load() {
					return io.EOF
				}
				return nil
			}
		})
		submit(t, c, "done")
		startWorker(t, tapped, client.WorkerConfig{Concurrency: 2}, s.hold(t, release))
		s.expect(t, "done#1")
		submit(t, c, "unread")
		s.expect(t, "unread#1")
		awaitJobsDone(t, c, 0)
		if len(s) > 0 {
			t.Errorf("job %s ran again", (<-s).Key)
		}
	})
}

func TestWorkCountsTheAcksThatItCouldNotDeliver(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		s, release := newSeen(), make(chan struct{})
		submit(t, c, "a", "b", "c")
		w := startWorker(t, c, client.WorkerConfig{Concurrency: 3}, s.hold(t, release))
		s.expect(t, "a#1", "b#1", "c#1")
		cluster.Network().SetLink(cluster.ClientAddr(), cluster.Node(0).Machine().Addr, memnet.Link{Cut: true})
		defer cluster.Network().Heal()
		w.stop()
		close(release) // The acks are written without an error, and never arrive.
		expectIs(t, w.result(), client.ErrAcksLost)
		expectError(t, w.result(), "3 of its jobs may run again")
	})
}
