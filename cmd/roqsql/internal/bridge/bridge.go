// Package bridge publishes a table's rows to a queue, and writes the results of their jobs back.
package bridge

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/cmd/roqsql/internal/table"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/notify"
)

const (
	// startTimeout is how long a database or cluster that has never answered is tried.
	startTimeout       = 10 * time.Second
	minRetry, maxRetry = 100 * time.Millisecond, 3 * time.Second
	lockInterval       = 250 * time.Millisecond
	// callTimeout bounds one exchange with the cluster. It must be below the 5 minutes for which an Exchange
	// recognises a batch that a publisher sends again.
	callTimeout = time.Minute
)

// Config describes a bridge. Without a result column it is an outbox, and has no group.
type Config struct {
	Table        table.Config
	Cluster      client.Config
	Queue, Group string
	Log          *slog.Logger
}

func (c Config) isOutbox() bool { return c.Table.Result == "" }

func (c Config) target() string {
	if c.isOutbox() {
		return "--queue " + c.Queue + " --outbox"
	}
	return "--queue " + c.Queue + " --group " + c.Group
}

type bridge struct {
	Config
	// started is set once both sides have answered, and provisioned once the queues exist.
	started, provisioned bool
	results              string
}

// Run serves a table until ctx ends, or until an error that trying again would not cure.
func Run(ctx context.Context, config Config) error {
	b := &bridge{Config: config}
	began, delay := time.Now(), minRetry
	for {
		attempt := time.Now()
		err := b.serve(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if isFinal(err) || !b.started && (errors.Is(err, table.ErrSetup) || time.Since(began) > startTimeout) {
			return err
		}
		if time.Since(attempt) > maxRetry {
			delay = minRetry
		}
		b.Log.Warn("trying again", "in", delay, "error", err)
		if clock.Sleep(ctx, delay) != nil {
			return nil
		}
		delay = min(2*delay, maxRetry)
	}
}

func isFinal(err error) bool {
	if failure, ok := errors.AsType[*client.Failure](err); ok && failure.Reason == client.ReasonInvalid {
		return true
	}
	return errors.Is(err, errUnsuitable) || errors.Is(err, table.ErrStranded) || errors.Is(err, table.ErrReplaced) ||
		errors.Is(err, client.ErrRefused) || errors.Is(err, client.ErrNoQueue) || errors.Is(err, client.ErrNoGroup)
}

// serve connects to both sides, and works until the first error. It keeps nothing about rows in memory for the
// next call, so recovery from any error is the same as from a crash.
func (b *bridge) serve(ctx context.Context) error {
	rows, err := table.Open(ctx, b.Table)
	if err != nil {
		return err
	}
	defer rows.Close()
	cluster, err := b.Cluster.Connect(ctx)
	if err != nil {
		return err
	}
	defer cluster.Close()
	if err := b.awaitLock(ctx, rows); err != nil {
		return err
	}
	if err := rows.SetTarget(ctx, b.target()); err != nil {
		return err
	}
	if !b.provisioned {
		b.results, err = b.provision(ctx, cluster, rows.Source())
		if err != nil {
			return err
		}
	}
	b.started, b.provisioned = true, true
	b.Log.Info("ready", "table", b.Table.Name, "queue", b.Queue)

	s := &sender{Config: b.Config, cluster: cluster, rows: rows, wakes: notify.NewSignal()}
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return s.run(ctx) })
	tasks.Go(func() error { return rows.Listen(ctx, s.wakes.Notify) })
	if !b.isOutbox() {
		finished := make(chan finishRequest, resultsAtOnce)
		tasks.Go(func() error { return receiveResults(ctx, cluster, b.results, rows.Source(), finished) })
		tasks.Go(func() error { return writeResults(ctx, rows, finished) })
	}
	return tasks.Wait()
}

func (b *bridge) awaitLock(ctx context.Context, rows *table.Table) error {
	for first := true; ; first = false {
		locked, err := rows.TryLock(ctx)
		if locked || err != nil {
			return err
		}
		if first {
			b.started = true
			b.Log.Info("standing by, since another roqsql serves the table", "table", b.Table.Name)
		}
		if err := clock.Sleep(ctx, lockInterval); err != nil {
			return err
		}
	}
}
