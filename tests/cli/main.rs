mod gnu_cases;
mod support;
