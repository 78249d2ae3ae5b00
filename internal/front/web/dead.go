package web

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/roq-go/roq/client"
)

// This file has the routes that list, retry and purge a group's dead jobs.

const (
	// A page of dead jobs, or of the newest messages, has so many previews.
	defaultPreviews, maxPreviews = 50, 200
	// maxPageReadBytes ends a page of large jobs early, since each is read whole before it is cut.
	maxPageReadBytes = 32 << 20
	// maxPageReads bounds the pages that are read at once, and so the whole jobs that are in memory.
	maxPageReads = 2
)

// deadJob is the JSON of a dead job.
type deadJob struct {
	// ID is the job's, and hides the message's.
	ID        string `json:"id"`
	MessageID string `json:"message_id,omitempty"`
	messageJSON
	Exchange int    `json:"exchange"`
	Offset   int64  `json:"offset"`
	Attempts int    `json:"attempts"`
	Error    string `json:"error"`
}

func newDeadJob(job client.DeadJob) deadJob {
	return deadJob{
		ID: job.ID().String(), MessageID: job.Message.ID(), messageJSON: previewOf(job.Message),
		Exchange: job.Exchange, Offset: job.Offset, Attempts: job.Attempts, Error: job.Error,
	}
}

type deadPage struct {
	Jobs []deadJob `json:"jobs"`
	// Next is the "after" of the next page. The last page has none.
	Next string `json:"next,omitempty"`
}

func (s *Server) listDead(c apiRequest) (any, error) {
	query := c.request.URL.Query()
	limit, err := parseCount(query, "limit", defaultPreviews, maxPreviews)
	if err != nil {
		return nil, err
	}
	after, err := client.ParseJobID(cmp.Or(query.Get("after"), client.JobID{}.String()))
	if err != nil {
		return nil, fmt.Errorf("after: %w", err)
	}
	if err := awaitTurn(c.ctx, s.pageReads, "other lists of messages or dead jobs"); err != nil {
		return nil, err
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
