FROM node:22-bookworm
# This release's git can stall at the end of a large push over HTTP/2.
RUN git config --system http.version HTTP/1.1
COPY package.json package-lock.json solve /app/
RUN npm ci --prefix /app --ignore-scripts
