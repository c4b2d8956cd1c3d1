package model

import (
	"encoding/json/v2"
	"net/http"
	"slices"
	"strings"
	"time"
)

const modelsPath = "models"

// listsModels reports whether the call asks for the list of models or for one of them.
func (c *call) listsModels() bool {
	if c.endpoint == modelsPath {
		return true
	}
	// An ID may have slashes and colons, but nothing that a server could take for a way out of /models.
	id, ok := strings.CutPrefix(string(c.endpoint), modelsPath+"/")
	return ok && !slices.ContainsFunc(strings.Split(id, "/"), func(segment string) bool {
		return !isSegment(strings.NewReplacer(":", "-", "@", "-").Replace(segment))
	})
}

// modelInfo has the fields of both APIs, whose SDKs ignore the other's.
type modelInfo struct {
	ID          string    `json:"id"`
	Object      string    `json:"object"`
	Created     int64     `json:"created"`
	OwnedBy     string    `json:"owned_by"`
	Type        string    `json:"type"`
	DisplayName string    `json:"display_name"`
	CreatedAt   time.Time `json:"created_at"`
}

type modelList struct {
	Object  string      `json:"object"`
	Data    []modelInfo `json:"data"`
	HasMore bool        `json:"has_more"`
	FirstID string      `json:"first_id"`
	LastID  string      `json:"last_id"`
}

// answerWithPin describes the pinned model, as that is the only one that the route's callers can have.
func (c *call) answerWithPin() {
	id := c.route.Model
	info := modelInfo{ID: id, Object: "model", OwnedBy: "system", Type: "model", DisplayName: id, CreatedAt: time.Unix(0, 0).UTC()}
	// Neither can fail: the pin is ASCII.
	body, _ := json.Marshal(info)
	if c.endpoint == modelsPath {
		body, _ = json.Marshal(modelList{Object: "list", Data: []modelInfo{info}, FirstID: id, LastID: id})
	}
	c.client.Header().Set("Content-Type", "application/json")
	c.client.answer(http.StatusOK, body)
}
