ARG BASE=python:3.12-slim
FROM ${BASE}
ENV PATH=/opt/ppt-runtime/bin:$PATH
COPY presentation.py /app/
CMD ["python3", "/app/presentation.py"]
