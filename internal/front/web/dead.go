package web

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/notation"
)

// This file has the routes that list, retry and purge a group's dead jobs.

const (
	defaultPageJobs, maxPageJobs = 50, 200
	// shownBytes is how much a page has of each key, publisher and payload.
	shownBytes = 4096
	// maxPageReadBytes ends a page of large jobs early, since each is read whole before it is cut.
	maxPageReadBytes = 32 << 20
	// maxPageReads bounds the pages that are read at once, and so the whole jobs that are in memory.
	maxPageReads = 2
	pageReadWait = 10 * time.Second
)

// deadJob is the JSON of a dead job. Size and KeySize are those of the whole payload and key.
type deadJob struct {
	ID string `json:"id"`
	notation.Message
	Size     int    `json:"size"`
	KeySize  int    `json:"key_size"`
	Exchange int    `json:"exchange"`
	Offset   int64  `json:"offset"`
	Attempts int    `json:"attempts"`
	Error    string `json:"error"`
}

func newDeadJob(job client.DeadJob) deadJob {
	shown := client.Message{Key: shownPart(job.Key), Publisher: shownPart(job.Publisher), Payload: shownPart(job.Payload), Sent: job.Sent}
	return deadJob{
		ID: job.ID().String(), Message: notation.NewMessage(shown), Size: len(job.Payload), KeySize: len(job.Key),
		Exchange: job.Exchange, Offset: job.Offset, Attempts: job.Attempts, Error: job.Error,
	}
}

// shownPart copies the beginning of b, so that the rest can be freed. It cuts text between two characters.
func shownPart(b []byte) []byte {
	end := min(len(b), shownBytes)
	if end < len(b) && utf8.Valid(b) {
		for !utf8.RuneStart(b[end]) {
			end--
		}
	}
	return bytes.Clone(b[:end])
}

type deadPage struct {
	Jobs []deadJob `json:"jobs"`
	// Next is the "after" of the next page. The last page has none.
	Next string `json:"next,omitempty"`
}

func (s *Server) listDead(c apiRequest) (any, error) {
	query := c.request.URL.Query()
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(defaultPageJobs)))
	if err != nil || limit < 1 || limit > maxPageJobs {
		return nil, fmt.Errorf("limit is a whole number from 1 to %d", maxPageJobs)
	}
	after, err := client.ParseJobID(cmp.Or(query.Get("after"), client.JobID{}.String()))
	if err != nil {
		return nil, fmt.Errorf("after: %w", err)
	}
	wait, cancel := context.WithTimeout(c.ctx, pageReadWait)
	defer cancel()
	if s.pageReads.Acquire(wait, 1) != nil {
		return nil, bsonproto.Failf(client.ReasonBusy, "this host is busy with other lists of dead jobs: try again")
	}
	defer s.pageReads.Release(1)
	// One job beyond the page shows whether there is a next page.
	return readPage(c.DeadJobsAfter(c.ctx, c.name, c.group(), after, limit+1), limit)
}

func readPage(jobs iter.Seq2[client.DeadJob, error], limit int) (deadPage, error) {
	page, read := deadPage{Jobs: []deadJob{}}, 0
	for job, err := range jobs {
		if err != nil {
			return deadPage{}, err
		}
		if len(page.Jobs) == limit || read >= maxPageReadBytes {
			page.Next = page.Jobs[len(page.Jobs)-1].ID
			break
		}
		page.Jobs = append(page.Jobs, newDeadJob(job))
		read += len(job.Key) + len(job.Payload)
	}
	return page, nil
}

// choiceBody chooses dead jobs. All of them must be asked for by name, so that no slip of a script means that.
type choiceBody struct {
	IDs []string `json:"ids"`
	All bool     `json:"all"`
}

// onDeadJobs makes a handler of the two client methods that act on all dead jobs, and on chosen ones.
func onDeadJobs(
	onAll func(*client.Client, context.Context, string, string) (int, error),
	onChosen func(*client.Client, context.Context, string, string, []client.JobID) (int, error),
) handler {
	return longRunning(withBody(func(c apiRequest, body choiceBody) (any, error) {
		if body.All == (body.IDs != nil) {
			return nil, errors.New(`give either "ids", a list of jobs such as ["1:42"], or "all": true`)
		}
		if body.All {
			return counted(onAll(c.Client, c.ctx, c.name, c.group()))
		}
		var chosen []client.JobID
		for _, text := range body.IDs {
			id, err := client.ParseJobID(text)
			if err != nil {
				return nil, err
			}
			chosen = append(chosen, id)
		}
		return counted(onChosen(c.Client, c.ctx, c.name, c.group(), chosen))
	}))
}
