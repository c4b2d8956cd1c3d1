package cluster

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/sluice-dev/sluice/egress/model"
)

const (
	ledgerKey = "usage.json.gz"
	// ledgerPause bounds a busy gateway's writes to the API server, and so is about what a crash can lose.
	ledgerPause = 500 * time.Millisecond
	// ledgerPatience is how long writes may fail before the ledger is told, and budgets fail closed.
	ledgerPatience = 10 * time.Second
)

func decodeLedger(saved *corev1.ConfigMap) (entries []model.Entry, err error) {
	data := saved.BinaryData[ledgerKey]
	if len(data) == 0 {
		return nil, nil
	}
	text, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		err = json.NewDecoder(text).Decode(&entries)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s of ConfigMap/%s: %w", ledgerKey, saved.Name, err)
	}
	return entries, nil
}

// readUsage returns what the gateways of a namespace, or of all for "", have saved.
func readUsage(ctx context.Context, ledgers corev1client.ConfigMapInterface, namespace string) (model.Report, error) {
	selector := labels.Set{nameLabel: product, componentLabel: componentGateway}
	if namespace != "" {
		selector[gatewayNamespaceLabel] = namespace
	}
	valid, err := labels.ValidatedSelectorFromSet(selector)
	if err != nil {
		return model.Report{}, fmt.Errorf("%q is not a namespace", namespace)
	}
	saved, err := ledgers.List(ctx, metav1.ListOptions{LabelSelector: valid.String()})
	if err != nil {
		return model.Report{}, fmt.Errorf("list the gateways' ledgers: %w", err)
	}
	var all []model.Entry
	for i := range saved.Items {
		entries, err := decodeLedger(&saved.Items[i])
		if err != nil {
			return model.Report{}, err
		}
		all = append(all, entries...)
	}
	return model.NewReport(all), nil
}

// ledgerStore is a model.Store in a ConfigMap, which it writes in the background. Its user holds the gateway's lease.
type ledgerStore struct {
	api  corev1client.ConfigMapInterface
	name string
	log  *slog.Logger

	changed, closing chan struct{}
	writing          sync.WaitGroup

	mu      sync.Mutex
	entries map[model.Account]model.Entry
	// failure is the last write's, and failingSince the time of the first in that row.
	failure      error
	failingSince time.Time
}

func newLedgerStore(api corev1client.ConfigMapInterface, name string, log *slog.Logger) *ledgerStore {
	return &ledgerStore{api: api, name: name, log: log, changed: make(chan struct{}, 1), closing: make(chan struct{})}
}

// Load implements model.Store.
func (s *ledgerStore) Load() ([]model.Entry, error) {
	ctx, cancel := context.WithTimeout(context.Background(), ledgerPatience)
	defer cancel()
	saved, err := s.api.Get(ctx, s.name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	entries, err := decodeLedger(saved)
	if err != nil {
		return nil, err
	}
	s.entries = map[model.Account]model.Entry{}
	for _, entry := range entries {
		s.entries[entry.Account] = entry
	}
	s.writing.Go(s.keepWriting)
	return entries, nil
}

// Save implements model.Store.
func (s *ledgerStore) Save(set []model.Entry, remove []model.Account) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, entry := range set {
		s.entries[entry.Account] = entry
	}
	for _, account := range remove {
		delete(s.entries, account)
	}
	s.nudge()
	if s.failure != nil && time.Since(s.failingSince) > ledgerPatience {
		return s.failure
	}
	return nil
}

func (s *ledgerStore) nudge() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

func (s *ledgerStore) keepWriting() {
	for {
		select {
		case <-s.closing:
			return
		case <-s.changed:
		}
		err := s.write()
		s.mu.Lock()
		if err != nil && s.failure == nil {
			s.failingSince = time.Now()
			s.log.Error("model usage is not being saved", "error", err)
		}
		if s.failure = err; err != nil {
			s.nudge()
		}
		s.mu.Unlock()
		select {
		case <-s.closing:
		case <-time.After(ledgerPause):
		}
	}
}

func (s *ledgerStore) write() error {
	s.mu.Lock()
	entries := slices.Collect(maps.Values(s.entries))
	s.mu.Unlock()
	var data bytes.Buffer
	text := gzip.NewWriter(&data)
	encodeErr := errors.Join(json.NewEncoder(text).Encode(model.NewReport(entries).Entries), text.Close())
	patch, err := json.Marshal(corev1.ConfigMap{BinaryData: map[string][]byte{ledgerKey: data.Bytes()}})
	if err := errors.Join(encodeErr, err); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), ledgerPatience)
	defer cancel()
	_, err = s.api.Patch(ctx, s.name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// Close implements model.Store. It writes nothing over a ledger that it could not load.
func (s *ledgerStore) Close() error {
	close(s.closing)
	s.writing.Wait()
	if s.entries == nil {
		return nil
	}
	return s.write()
}
