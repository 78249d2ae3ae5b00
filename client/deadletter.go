package client

import (
	"strconv"
	"strings"
	"unicode"
)

// The headers that a dead job gains in its group's DeadTo queue, and with AllResults in the Results queue.
// The job's own headers come first: one of these is left out if the job has one of its name, as when it
// has died before, or if it would pass [MaxHeaders] or [MaxHeaderBytes].
const (
	HeaderError    = "roq-error"    // the last error, with spaces in the place of control characters
	HeaderAttempts = "roq-attempts" // how often the job was tried
	HeaderQueue    = "roq-queue"    // the queue that it comes from
	HeaderGroup    = "roq-group"    // the group in which it died
	HeaderJob      = "roq-job"      // its [JobID] in that queue
)

// deadLetter returns the message that stands for a dead job in another queue. It has no TTL, since a dead
// job is kept until somebody has dealt with it.
func deadLetter(group GroupConfig, job *Job, lastError string) Outgoing {
	headers, size := Headers{}, 0
	for name, value := range job.Headers() {
		headers[name], size = value, size+len(name)+len(value)
	}
	for _, h := range []struct{ name, value string }{
		{HeaderError, headerValue(lastError)},
		{HeaderAttempts, strconv.Itoa(job.Attempt)},
		{HeaderQueue, group.Queue},
		{HeaderGroup, group.Name},
		{HeaderJob, JobID{Exchange: job.Exchange, Offset: job.Offset}.String()},
	} {
		_, taken := headers[h.name]
		if grown := size + len(h.name) + len(h.value); !taken && len(headers) < MaxHeaders && grown <= MaxHeaderBytes {
			headers[h.name], size = h.value, grown
		}
	}
	return Outgoing{Key: job.Key, Payload: job.Payload, Headers: headers}
}

// headerValue makes any text fit to be a header's value. [strings.Map] also replaces invalid UTF-8.
func headerValue(text string) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text))
}
