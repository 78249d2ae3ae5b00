package main

import (
	"context"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/roq-go/roq/client"
)

// reader is a subscriber that records all it gets.
type reader struct {
	sub     *client.Subscriber
	running sync.WaitGroup

	mu      sync.Mutex
	reading reading
	highest map[int]int // by publisher
}

func startReader(ctx context.Context, c *client.Client, name string, from client.Start) (*reader, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	sub, err := c.SubscribeWith(ctx, client.SubscriberConfig{Queue: queueName, From: from})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	r := &reader{sub: sub, reading: reading{Name: name}, highest: map[int]int{}}
	r.running.Go(func() {
		for m, err := range sub.Messages(context.WithoutCancel(ctx)) {
			r.note(m, err)
		}
	})
	return r, nil
}

func (r *reader) note(received client.Message, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		log.Printf("  %s: %v", r.reading.Name, err)
		r.reading.Errors = append(r.reading.Errors, err.Error())
		return
	}
	m := parseMessage(received.Payload)
	r.reading.Messages = append(r.reading.Messages, m)
	r.highest[m.Publisher] = max(r.highest[m.Publisher], m.Number)
}

// awaitLast returns when the reader has each publisher's last number, or has long had nothing new.
func (r *reader) awaitLast(ctx context.Context, last []int) {
	const silence = 10 * time.Second
	count, heard := 0, time.Now()
	for time.Since(heard) < silence && pause(ctx, 20*time.Millisecond) {
		received, done := r.progress(last)
		if done {
			return
		}
		if received > count {
			count, heard = received, time.Now()
		}
	}
}

func (r *reader) progress(last []int) (received int, done bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	done = true
	for publisher, number := range last {
		done = done && r.highest[publisher] >= number
	}
	return len(r.reading.Messages), done
}

func (r *reader) close() error {
	err := r.sub.Close()
	r.running.Wait()
	return err
}
