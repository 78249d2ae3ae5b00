package web

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/message"
)

// This file has the route that lists stored messages from the newest to the oldest. A log can only be read
// forwards, so it reads each Exchange in ranges that lie further and further back, and merges them by time.

const (
	firstRange, maxRange = 4, 1 << 17
	// rangeGrowth is how many times longer each range is than the one before.
	rangeGrowth = 8
	// searchTime ends a page early, as maxPageReadBytes does. searchTimeout ends it with an error.
	searchTime, searchTimeout = 2 * time.Second, 30 * time.Second
)

type newestPage struct {
	Messages []messageJSON `json:"messages"`
	// Next is the "before" of the next page: a place for each Exchange that has more. The last page has none.
	Next string `json:"next,omitempty"`
}

// backwardCursor walks back through one Exchange.
type backwardCursor struct {
	exchange int
	// last is the highest offset that is still to be read, and 0 at the oldest stored message.
	last int64
	// deleted is the offset up to which retention had deleted the messages when the page began.
	deleted int64
	// found has the selected messages after last that are not on the page yet, oldest first.
	found []messageJSON
	// length is that of the next range, and 0 before the first.
	length int64
}

// backwardSearch fills one page.
type backwardSearch struct {
	read     func(r client.StoredRange, each func(client.Message) error) (client.StoredSpan, error)
	selected func(key []byte) bool
	limit    int
	// bytesLeft and deadline bound the search, but for the first range of each Exchange.
	bytesLeft int64
	deadline  time.Time
}

func (s *Server) listNewest(c apiRequest) (any, error) {
	query, err := c.query()
	if err != nil {
		return nil, err
	}
	prefixes, patterns, keysErr := parseKeys(query)
	limit, limitErr := parseCount(query, "limit", defaultPreviews, maxPreviews)
	if err := cmp.Or(keysErr, limitErr); err != nil {
		return nil, err
	}
	queue, err := c.Queue(c.ctx, c.name)
	if err != nil {
		return nil, err
	}
	cursors, err := cursorsBefore(queue, query.Get("before"))
	if err != nil {
		return nil, err
	}
	if err := awaitTurn(c.ctx, s.pageReads, "other lists of messages or dead jobs"); err != nil {
		return nil, err
	}
	defer s.pageReads.Release(1)
	ctx, cancel := context.WithTimeout(c.ctx, searchTimeout)
	defer cancel()
	var filter message.Filter[struct{}]
	filter.AddSelection(message.Select(prefixes, patterns), struct{}{})
	search := backwardSearch{
		read: func(r client.StoredRange, each func(client.Message) error) (client.StoredSpan, error) {
			r.Queue = c.name
			return c.ReadStored(ctx, r, each)
		},
		selected: filter.Matches,
		limit:    limit, bytesLeft: maxPageReadBytes, deadline: time.Now().Add(searchTime),
	}
	return search.page(cursors)
}

// cursorsBefore returns a cursor for each place in text whose Exchange is still there. Without text it
// returns one at the end of each Exchange.
func cursorsBefore(queue client.Queue, text string) (cursors []*backwardCursor, _ error) {
	lasts := map[int]int64{}
	for place := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		exchange, offset, err := parsePlace(place)
		if err != nil {
			return nil, fmt.Errorf("before: %w", err)
		}
		lasts[exchange] = max(offset-1, 0)
	}
	for _, x := range queue.Exchanges {
		if text == "" {
			cursors = append(cursors, &backwardCursor{exchange: x.ID, last: math.MaxInt64})
		} else if last, listed := lasts[x.ID]; listed {
			cursors = append(cursors, &backwardCursor{exchange: x.ID, last: last})
		}
	}
	return cursors, nil
}

// page takes the newest of the cursors' messages for as long as every cursor has one to compare, or has ended.
func (s *backwardSearch) page(cursors []*backwardCursor) (newestPage, error) {
	page := newestPage{Messages: []messageJSON{}}
	for len(page.Messages) < s.limit {
		var newest *backwardCursor
		complete := true
		for _, c := range cursors {
			if err := s.fill(c, s.limit-len(page.Messages)); err != nil {
				return page, err
			}
			if len(c.found) == 0 {
				complete = complete && c.last == 0
			} else if newest == nil || !c.newest().Time.Before(newest.newest().Time) {
				newest = c
			}
		}
		if newest == nil || !complete {
			break
		}
		page.Messages = append(page.Messages, newest.newest())
		newest.found = newest.found[:len(newest.found)-1]
	}
	var places []string
	for _, c := range cursors {
		if len(c.found) > 0 {
			c.last = c.newest().Offset
		}
		if c.last > 0 {
			places = append(places, fmt.Sprintf("%d:%d", c.exchange, c.last+1))
		}
	}
	page.Next = strings.Join(places, ",")
	return page, nil
}

func (c *backwardCursor) newest() messageJSON { return c.found[len(c.found)-1] }

// fill reads ranges until c has found a message or has ended, or the search has reached its bounds.
func (s *backwardSearch) fill(c *backwardCursor, wanted int) error {
	if c.length == 0 {
		span, err := s.read(client.StoredRange{Exchange: c.exchange}, func(client.Message) error { return nil })
		if err != nil {
			return err
		}
		c.last, c.deleted, c.length = min(c.last, span.Last), span.First-1, firstRange
		if err := s.readRange(c, wanted); err != nil {
			return err
		}
	}
	for len(c.found) == 0 && c.last > 0 && s.bytesLeft > 0 && time.Now().Before(s.deadline) {
		if err := s.readRange(c, wanted); err != nil {
			return err
		}
	}
	return nil
}

// readRange reads the range that ends at c.last, and keeps as many of its newest selected messages as are wanted.
func (s *backwardSearch) readRange(c *backwardCursor, wanted int) error {
	after, size := max(c.last-c.length, 0), int64(0)
	var passedOver int64 // the offset of the newest message that there was no room for
	span, err := s.read(client.StoredRange{Exchange: c.exchange, After: after, Last: c.last}, func(m client.Message) error {
		size += int64(len(m.Key) + len(m.Payload))
		if !s.selected(m.Key) {
			return nil
		}
		if len(c.found) == wanted {
			passedOver = c.found[0].Offset
			c.found = slices.Delete(c.found, 0, 1)
		}
		c.found = append(c.found, previewOf(m))
		return nil
	})
	if err != nil {
		return err
	}
	if after <= c.deleted || span.First > after+1 { // Nothing is stored before this range.
		after = 0
	}
	s.bytesLeft -= size
	// The next range is as long as the bytes that are left allow, if its messages are like these.
	c.length = max(min(c.length*rangeGrowth, s.bytesLeft/(size/c.length+1), maxRange), 1)
	c.last = max(after, passedOver)
	return nil
}
