FROM node:22-bookworm-slim
COPY package.json package-lock.json agent.mjs /app/
RUN npm ci --prefix /app --ignore-scripts
