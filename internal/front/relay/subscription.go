package relay

import "github.com/roq-go/roq/client"

// Subscription brings the messages of one queue to one sink, if their keys have one of its prefixes. All
// subscriptions of a queue are on one shared feed, so a further sink costs the cluster nothing. Only one
// that falls behind on a durable queue is moved to a private feed.
type Subscription struct {
	relay *Relay
	sink  Sink
	// The relay's lock guards feed and prefixes.
	feed     *feed
	prefixes map[string]bool
}

// Subscribe starts a subscription with its first prefix. If the queue is absent, it waits for it.
func (r *Relay) Subscribe(sink Sink, queue, prefix string) *Subscription {
	r.mu.Lock()
	defer r.mu.Unlock()
	f, running := r.sharedFeeds[queue]
	if !running {
		f = newFeed(r, queue)
		r.sharedFeeds[queue] = f
	}
	s := &Subscription{relay: r, sink: sink, feed: f, prefixes: map[string]bool{prefix: true}}
	f.router.add(s, prefix)
	if !running {
		f.start()
	} else if f.attached {
		s.logAttached()
	}
	return s
}

// Add takes a prefix that s does not have yet.
func (s *Subscription) Add(prefix string) {
	s.relay.mu.Lock()
	defer s.relay.mu.Unlock()
	s.prefixes[prefix] = true
	s.feed.router.add(s, prefix)
}

// Remove takes a prefix away, and reports whether none is left.
func (s *Subscription) Remove(prefix string) (empty bool) {
	s.relay.mu.Lock()
	defer s.relay.mu.Unlock()
	delete(s.prefixes, prefix)
	s.feed.router.removePrefix(s, prefix)
	return len(s.prefixes) == 0
}

// Close ends the subscription. If it was the last on its feed, Close waits for the feed to end.
func (s *Subscription) Close() {
	s.relay.mu.Lock()
	f := s.feed
	stopped := s.leaveFeed()
	s.relay.mu.Unlock()
	if stopped {
		<-f.done
	}
}

// moveToPrivateFeed takes s off a durable queue's shared feed. Its own feed goes on from position.
func (s *Subscription) moveToPrivateFeed(shared *feed, position client.Position) {
	s.relay.mu.Lock()
	defer s.relay.mu.Unlock()
	if s.feed != shared {
		return // It was closed meanwhile.
	}
	s.leaveFeed()
	s.feed = newFeed(s.relay, shared.queue)
	s.feed.only, s.feed.tried, s.feed.durable = s.sink, true, true
	s.feed.queueID, s.feed.position = shared.queueID, position
	for prefix := range s.prefixes {
		s.feed.router.add(s, prefix)
	}
	s.feed.start()
}

// leaveFeed takes s off its feed, and stops the feed if s was the last. The caller holds the relay's lock.
func (s *Subscription) leaveFeed() (stopped bool) {
	f := s.feed
	s.feed = nil
	if f.router.remove(s) > 0 {
		return false
	}
	if f.only == nil {
		delete(s.relay.sharedFeeds, f.queue)
	}
	f.stop()
	return true
}

func (s *Subscription) logAttached() {
	s.relay.config.Log.Debug("subscribed for a socket", "queue", s.feed.queue, "peer", s.sink.RemoteAddr())
}
