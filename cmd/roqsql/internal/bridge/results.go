package bridge

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/cmd/roqsql/internal/table"
)

const (
	// resultsAtOnce is how many results may wait for the database.
	resultsAtOnce = 2 * table.BatchRows
	// writeBytes ends a transaction's share of them early.
	writeBytes = 16 << 20
)

// errRefused makes the group offer a result again later.
var errRefused = errors.New("the database refuses the outcome")

// finishRequest asks for an outcome to be recorded. Its channel, which has room for one answer, tells how that went.
type finishRequest struct {
	outcome table.Outcome
	answer  chan error
}

// receiveResults passes each result on, and acks it once it is in the database.
func receiveResults(ctx context.Context, cluster *client.Client, queue, source string, requests chan<- finishRequest) error {
	config := client.WorkerConfig{
		GroupConfig: client.GroupConfig{Queue: queue, Name: resultsGroup(source)},
		Concurrency: resultsAtOnce,
		NoCreate:    true,
	}
	return cluster.Work(ctx, config, func(_ context.Context, job *client.Job) ([]byte, error) {
		request := finishRequest{outcomeOf(job.Message), make(chan error, 1)}
		if request.outcome.Run == "" {
			return nil, nil // Another program has published that job.
		}
		select {
		case requests <- request:
		case <-ctx.Done():
			return nil, client.ErrNotStarted
		}
		select {
		case err := <-request.answer:
			return nil, err
		case <-ctx.Done():
			return nil, client.ErrNotStarted
		}
	})
}

func outcomeOf(result client.Message) table.Outcome {
	outcome := table.Outcome{Run: result.Header(runHeader), Status: table.Done, Result: result.Payload}
	if string(result.Publisher) == client.DeadJobPublisher {
		// An error may be cut in the middle of a character, and must still fit a text column.
		text := bytes.ReplaceAll(bytes.ToValidUTF8(result.Payload, []byte("\uFFFD")), []byte{0}, []byte("\uFFFD"))
		outcome.Status, outcome.Result = table.Failed, text
	}
	if len(outcome.Result) == 0 {
		outcome.Result = nil
	}
	return outcome
}

// writeResults records all the outcomes that are waiting in one transaction, again and again.
func writeResults(ctx context.Context, rows *table.Table, requests <-chan finishRequest) error {
	for {
		var waiting []finishRequest
		var outcomes []table.Outcome
		for size := 0; len(waiting) == 0 || len(requests) > 0 && size < writeBytes; {
			select {
			case request := <-requests:
				waiting, outcomes = append(waiting, request), append(outcomes, request.outcome)
				size += len(request.outcome.Result)
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		refused, err := rows.Finish(ctx, outcomes)
		if err != nil {
			return err
		}
		for _, request := range waiting {
			if slices.Contains(refused, request.outcome.Run) {
				request.answer <- errRefused
			} else {
				request.answer <- nil
			}
		}
	}
}
